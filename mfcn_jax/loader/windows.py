"""Cutting equal squares from images of any size, on the host, so that batches keep one shape."""

import numpy as np

from mfcn_jax.augmentation.labels import PADDING
from mfcn_jax.decoding.images import mirror_pad, pyramid, resize


def labelled_window(
    image: np.ndarray, mask: np.ndarray, size: int, sides: tuple[int, ...], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A random square and its label, at one of the scales that inference with `sides` uses."""
    scales = pyramid(mask.shape, sides)
    if (scale := scales[rng.integers(len(scales))]) != mask.shape:
        image, mask = resize(image, *scale), resize(mask.astype(np.float32), *scale) > 0.5
    top, left = (rng.integers(max(0, length - size) + 1) for length in scale)
    window = np.s_[top : top + size, left : left + size]
    image, label = image[window], mask[window].astype(np.uint8)
    if label.shape != (size, size):
        spare = [(0, size - length) for length in label.shape]
        image = mirror_pad(image, size, size)
        label = np.pad(label, spare, constant_values=PADDING)
    return image, label
