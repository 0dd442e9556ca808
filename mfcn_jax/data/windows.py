"""Cutting equal squares from images of any size, on the host, so that batches keep one shape."""

import numpy as np
from PIL import Image

from mfcn_jax.files.images import pyramid, read_image, resize
from mfcn_jax.ops.labels import PADDING

_FILTERS = (Image.Resampling.LANCZOS, Image.Resampling.BICUBIC, Image.Resampling.HAMMING)
_LARGEST_PHOTO = 1024  # The shorter side, above which a photo is always reduced.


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
        image = np.pad(image, [*spare, (0, 0)], "symmetric")
        label = np.pad(label, spare, constant_values=PADDING)
    return image, label


def photo_window(file: bytes | str, size: int, rng: np.random.Generator) -> np.ndarray:
    """A random square of an untouched photo at a random scale, to forge from."""
    photo = read_image(file)
    shorter = min(photo.shape[:2])
    least = size * max(0.9, shorter / _LARGEST_PHOTO)
    span = min(shorter, int(least * (shorter / least) ** rng.random() ** 0.6))
    top, left = (rng.integers(length - span + 1) for length in photo.shape[:2])
    window = Image.fromarray(photo[top : top + span, left : left + span])
    if rng.random() < 0.5:
        window = window.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return np.asarray(window.resize((size, size), _FILTERS[rng.integers(3)], reducing_gap=3))
