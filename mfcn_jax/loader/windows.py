"""Cutting equal squares from labelled images of any size, so that batches keep one shape."""

import numpy as np
from jaxtyping import UInt8

from mfcn_jax.augmentation.labels import PADDING
from mfcn_jax.decoding.images import mirror_pad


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
