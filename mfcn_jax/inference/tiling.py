"""Cutting an image of any size into tiles of a few shapes, and blending their logits.

A tile's shape depends on the image and the network alone, so an image gets the same map whatever
is processed with it. There are at most nine shapes, which bounds memory and compilations.
"""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float32, UInt8

from mfcn_jax.decoding.images import mirror_pad, pyramid, resize

_SIDES, _OVERLAP = (256, 384, 512), 96
_JPEG_BLOCK = 8
_UNBLENDED = 32  # How many answers of one image may wait for a worker thread to blend them.


@dataclasses.dataclass(frozen=True)
class Tiling:
    """Tiles have one of `sides`, start on multiples of `step`, and overlap by about `overlap`."""

    sides: tuple[int, ...]
    step: int
    overlap: int

    @classmethod
    def for_multiple(cls, multiple: int) -> "Tiling":
        """For a network that pads its input to `multiple`, the stride of its coarsest features."""
        # Where it costs little, JPEG's blocks keep their phase from tile to tile too.
        step = math.lcm(multiple, _JPEG_BLOCK)
        step = step * max(1, 32 // step) if step <= 64 else multiple
        overlap = max(_OVERLAP, step + 32)
        sides = {multiple * max(1, round(side / multiple)) for side in _SIDES}
        sides.add(max(*sides, multiple * math.ceil(2 * overlap / multiple)))
        return cls(tuple(sorted(sides)), step, overlap)

    def spans(self, length: int) -> tuple[int, list[tuple[slice, Float32[np.ndarray, " _"]]]]:
        """The tiles' side along one axis, and where each lies with its weights, which sum to 1."""
        overlap = self.overlap
        count = max(1, math.ceil((length - overlap) / (self.sides[-1] - overlap)))
        side = next(s for s in self.sides if count * (s - overlap) + overlap >= length)
        last = max(0, math.ceil((length - side) / self.step))
        starts = self.step * np.linspace(0, last, count).round().astype(int)
        spans = [slice(start, min(start + side, length)) for start in starts]
        # The network sees least context at a tile's border, so that counts least.
        inward = np.minimum(np.arange(side), np.arange(side)[::-1]).astype(np.float32) + 0.5
        bump = np.minimum(inward / overlap, 1) ** 2
        total = np.zeros(length, np.float32)
        for span in spans:
            total[span] += bump[: span.stop - span.start]
        return side, [(span, bump[: span.stop - span.start] / total[span]) for span in spans]

    def cut(
        self,
        image: UInt8[np.ndarray, "h w c"],
        logits: Float32[np.ndarray, "branches h w"],
        share: float = 1,
    ) -> Iterator["Tile"]:
        """The image's tiles, which add `share` of their answers to `logits`."""
        (height, rows), (width, columns) = self.spans(image.shape[0]), self.spans(image.shape[1])
        for row, row_weights in rows:
            for column, column_weights in columns:
                pixels = mirror_pad(image[row, column], height, width)
                yield Tile(pixels, logits[:, row, column], share * row_weights, column_weights)


@dataclasses.dataclass(frozen=True, eq=False)
class Tile:
    """One padded piece of an image, and its part of the image's logits."""

    pixels: UInt8[np.ndarray, "side_h side_w c"]
    logits: Float32[np.ndarray, "branches h w"]
    row_weights: Float32[np.ndarray, " h"]
    column_weights: Float32[np.ndarray, " w"]

    def add(self, answer: Float32[np.ndarray, "branches side_h side_w"]) -> None:
        """Blend in the network's answer."""
        rows, columns = self.row_weights, self.column_weights
        self.logits[...] += answer[:, : len(rows), : len(columns)] * np.outer(rows, columns)


class TiledImage:
    """An image as tiles at each of its scales, and the logits that their answers add up to.

    Building it and `logits()` are the host's share of the work, and may run on any thread.

    Args:
        sides: the limits of the longer side, one for each scale.
        mirror: whether the coarsest scale's logits are the mean with its mirror image's.
    """

    def __init__(
        self,
        image: UInt8[np.ndarray, "h w 3"],
        tiling: Tiling,
        branches: int,
        sides: tuple[int, ...] = (),
        mirror: bool = False,
    ) -> None:
        *coarser, finest = pyramid(image.shape[:2], sides)
        reduced = resize(image, *finest)
        scales = [*(resize(reduced, *size) for size in coarser), reduced]
        self._logits = logits = [np.zeros((branches, *s.shape[:2]), np.float32) for s in scales]
        views = [(scale, own, 1.0) for scale, own in zip(scales, logits, strict=True)]
        if mirror:
            views[:1] = [(scales[0][:, ::s], logits[0][..., ::s], 0.5) for s in (1, -1)]
        self.tiles = [tile for view in views for tile in tiling.cut(*view)]
        self.unanswered = len(self.tiles)
        self._answers: list[tuple[Tile, np.ndarray]] = []

    def receive(self, tile: Tile, answer: Float32[np.ndarray, "branches h w"]) -> None:
        self._answers.append((tile, answer))
        self.unanswered -= 1
        if len(self._answers) > _UNBLENDED:
            self.logits()

    def logits(self) -> list[Float32[np.ndarray, "branches _ _"]]:
        """At each scale, from coarse to fine."""
        for tile, answer in self._answers:
            tile.add(answer)
        self._answers.clear()
        return self._logits
