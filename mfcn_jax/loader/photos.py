"""Untouched photos to forge from, and random squares of them."""

from typing import Literal

import numpy as np
from jaxtyping import Int, UInt8
from PIL import Image

from mfcn_jax.augmentation.batch import Batch

_FILTERS = (Image.Resampling.LANCZOS, Image.Resampling.BICUBIC, Image.Resampling.HAMMING)


class ForgingPhoto:
    """A photo, the label map of its objects, and the bytes of each object's float64 weight."""

    def __init__(
        self,
        pixels: UInt8[np.ndarray, "h w 3"],
        labels: UInt8[np.ndarray, "..."],
        weights: UInt8[np.ndarray, "..."],
    ) -> None:
        self._pixels, self._labels = pixels, labels.reshape(labels.shape[:2])
        self._weights = np.frombuffer(weights.tobytes())

    def window(
        self, size: int, objects: float, rng: np.random.Generator
    ) -> UInt8[np.ndarray, "s s 4"]:
        """A random square at a random scale; with the chance `objects`, one around an object.

        The fourth channel is that object's alpha.
        """
        shape = np.array(self._pixels.shape[:2])
        shorter, least = shape.min(), 0.7 * size
        window = np.zeros((size, size, 4), np.uint8)
        if self._weights.any() and rng.random() < objects:
            label = 1 + rng.choice(255, p=self._weights / self._weights.sum())
            alpha = (self._labels == label) * np.uint8(255)
            left, top, right, bottom = Image.fromarray(alpha).getbbox() or (0, 0, 1, 1)
            extent = np.sqrt((right - left) * (bottom - top))
            span = int(min(max(5 * extent / 4 ** rng.random(), least), 1.8 * shorter))
            corner = np.array([top + bottom - span, left + right - span]) / 2
            corner += rng.uniform(-0.15, 0.15, 2) * span
            corner = corner.clip(np.minimum(shape - span, 0), np.maximum(shape - span, 0))
            corner = corner.astype(int)
            window[..., 3] = _square(alpha, corner, span, size, Image.Resampling.BOX, "constant")
        else:
            span = min(shorter, int(least * (shorter / least) ** rng.random() ** 0.5))
            corner = rng.integers(shape - span + 1)
        resampling = _FILTERS[rng.integers(3)]
        window[..., :3] = _square(self._pixels, corner, span, size, resampling, "symmetric")
        return window[:, ::-1] if rng.random() < 0.5 else window


def choose_donor(host: int, count: int, rng: np.random.Generator) -> int:
    """The index of another of `count` photos, if there is one."""
    donor = int(rng.integers(count))
    return donor if donor != host else (host + 1) % count


def forging_example(
    host: ForgingPhoto, donor: ForgingPhoto, size: int, objects: float, rng: np.random.Generator
) -> Batch:
    """A window of each photo, as one example for `augment` to forge."""
    window = host.window(size, objects, rng)
    return Batch(window[..., :3], window[..., 3], donor.window(size, objects, rng), np.array(True))


def _square(
    array: UInt8[np.ndarray, "h w *c"],
    corner: Int[np.ndarray, "2"],
    span: int,
    size: int,
    resampling: Image.Resampling,
    outside: Literal["symmetric", "constant"],
) -> UInt8[np.ndarray, "s s *c"]:
    """The square of side `span` at `corner`, which may reach outside, resized to `size`."""
    (top, left), (bottom, right) = np.maximum(corner, 0), np.minimum(corner + span, array.shape[:2])
    shape = np.maximum(1, np.array([bottom - top, right - left]) * size // span)
    inside = Image.fromarray(array[top:bottom, left:right])
    inside = inside.resize(tuple(shape[::-1]), resampling, reducing_gap=3)
    before = np.maximum(-corner, 0) * size // span
    margins = [*zip(before, size - shape - before, strict=True), (0, 0)]
    return np.pad(np.asarray(inside), margins[: array.ndim], outside)
