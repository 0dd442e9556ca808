"""What the store keeps of one record: a labelled image at each scale, or a photo to forge from."""

import numpy as np
from jaxtyping import Bool, UInt8
from PIL import Image

from mfcn_jax.decoding.images import read_image, resize
from mfcn_jax.decoding.masks import read_objects
from mfcn_jax.loader.records import Record, unpack_mask

_LARGEST = 1024  # The shorter side, to which a larger photo to forge from is reduced.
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


def reduced_size(height: int, width: int) -> tuple[int, int]:
    factor = min(1, _LARGEST / min(height, width))
    return round(height * factor), round(width * factor)


def decode_for_forging(file: bytes, objects: bytes | None) -> list[UInt8[np.ndarray, "..."]]:
    """The arguments of `ForgingPhoto`, from a photo's file and that of its label map."""
    pixels = read_image(file, at_least=_LARGEST)
    height, width = reduced_size(*pixels.shape[:2])
    labels, weights = np.zeros((0, 0), np.uint8), np.zeros(255)
    if objects:
        image = Image.fromarray(read_objects(objects))
        image = image.resize((width, height), Image.Resampling.NEAREST)
        labels = np.asarray(image)
        frame = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
        framed = np.bincount(frame, minlength=256) / len(frame)
        # Large objects are likelier, but not a backdrop that runs along the frame.
        weights = (np.sqrt(image.histogram()) / (1 + 300 * framed**2))[1:]
    return [resize(pixels, height, width), labels, weights.view(np.uint8)]
