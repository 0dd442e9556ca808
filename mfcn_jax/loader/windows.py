"""Labelled images: what the store keeps of one, and the random square that is cut from it."""

import numpy as np
from jaxtyping import Bool, UInt8

from mfcn_jax.augmentation.labels import PADDING
from mfcn_jax.decoding.images import mirror_pad, read_image, resize
from mfcn_jax.loader.records import Record, unpack_mask

NO_MASK = np.zeros((0, 0), np.uint8)


def at_scales(record: Record, scales: list[tuple[int, int]]) -> list[UInt8[np.ndarray, "..."]]:
    """The image and its label at each (height, width) in turn. An untouched one has `NO_MASK`."""
    image = read_image(record["image"])
    mask = unpack_mask(record["mask"], *image.shape[:2]) if record["mask"] else None
    return [part for scale in scales for part in (resize(image, *scale), _label(mask, scale))]


def _label(
    mask: Bool[np.ndarray, "h w"] | None, scale: tuple[int, int]
) -> UInt8[np.ndarray, "y x"]:
    if mask is None:
        return NO_MASK
    if mask.shape != scale:
        mask = resize(mask.astype(np.float32), *scale) > 0.5
    return mask.view(np.uint8)


def cut_window(
    image: UInt8[np.ndarray, "h w 3"],
    label: UInt8[np.ndarray, "..."],
    rng: np.random.Generator,
    image_out: UInt8[np.ndarray, "s s 3"],
    label_out: UInt8[np.ndarray, "s s"],
) -> None:
    """Copy a random square. A smaller image is mirrored to fill it, and that is `PADDING`."""
    size, (height, width, _) = len(label_out), image.shape
    top = rng.integers(max(0, height - size) + 1)
    left = rng.integers(max(0, width - size) + 1)
    window = np.s_[top : top + size, left : left + size]
    if height < size or width < size:
        image_out[:], label_out[:] = mirror_pad(image[window], size, size), PADDING
    else:
        image_out[:] = image[window]
    label_out[:height, :width] = label.reshape(height, width)[window] if label.size else 0
