"""Cutting an image of any size into tiles of a few shapes, and blending their maps.

A tile's shape depends on the image alone, so an image gets the same map in any company, and the
nine shapes bound both memory and the number of compilations.
"""

from collections.abc import Iterator

import numpy as np

from mfcn_jax.decoding.images import mirror_pad

SIDES = (256, 384, 512)
_OVERLAP = 96


def _spans(length: int) -> tuple[int, list[tuple[slice, np.ndarray]]]:
    """The tiles' side along one axis, and where each lies with its weights, which sum to 1."""
    count = max(1, -(-(length - _OVERLAP) // (SIDES[-1] - _OVERLAP)))
    side = next(s for s in SIDES if count * (s - _OVERLAP) + _OVERLAP >= length)
    # Starts are multiples of 32, which keeps JPEG's blocks in step with the network's strides.
    last = max(0, -(-(length - side) // 32))
    starts = 32 * np.linspace(0, last, count).round().astype(int)
    spans = [slice(start, min(start + side, length)) for start in starts]
    # The network sees least context at a tile's border, so that counts least.
    inward = np.minimum(np.arange(side), np.arange(side)[::-1]).astype(np.float32) + 0.5
    bump = np.minimum(inward / _OVERLAP, 1) ** 2
    total = np.zeros(length, np.float32)
    for span in spans:
        total[span] += bump[: span.stop - span.start]
    return side, [(span, bump[: span.stop - span.start] / total[span]) for span in spans]


class Tile:
    """One piece of an image, and the place of its logits in the whole map."""

    def __init__(
        self,
        pixels: np.ndarray,
        logits: np.ndarray,
        shape: tuple[int, int],
        weights: tuple[np.ndarray, np.ndarray],
    ) -> None:
        self.shape = shape
        self._pixels, self._logits, self._weights = pixels, logits, weights

    def pixels(self) -> np.ndarray:
        """uint8 (*shape, 3)."""
        return mirror_pad(self._pixels, *self.shape)

    def add(self, logits: np.ndarray) -> None:
        """Blend in the network's (branches, *shape) answer."""
        rows, columns = self._weights
        self._logits += logits[:, : len(rows), : len(columns)] * np.outer(rows, columns)


def cut(image: np.ndarray, logits: np.ndarray, share: float = 1) -> Iterator[Tile]:
    """The tiles of (H, W, 3), which add `share` of their map to `logits` (branches, H, W)."""
    (height, rows), (width, columns) = _spans(image.shape[0]), _spans(image.shape[1])
    for row, row_weights in rows:
        for column, column_weights in columns:
            weights = share * row_weights, column_weights
            yield Tile(image[row, column], logits[:, row, column], (height, width), weights)
