"""What a localiser found in one photo: its map, score, verdict and mask."""

import dataclasses
from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np
from jaxtyping import Bool, Float32, Int, Shaped, UInt8

from mfcn_jax.decoding.photos import Photo
from mfcn_jax.evaluation.scores import SPLICED, count_levels, peak
from mfcn_jax.evaluation.verdict import CLEAR, FLAGGED, Verdict

T = TypeVar("T")


class cached(Generic[T]):
    """`functools.cached_property`, which before Python 3.12 has one lock for all instances."""

    def __init__(self, compute: Callable[..., T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self._name] = self._compute(instance)
        return value


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where the photo lies in a picture. It outlives the pixels, which take far more memory.

    Attributes:
        size: the picture's (height, width) as displayed.
        box: the rows and columns inside any bars and borders.
        opaque: one bit for each pixel of the box, if some of them are transparent.
        frame, frames: which of the file's pictures this is, from 0, and how many it holds.
    """

    size: tuple[int, ...]
    box: tuple[slice, slice]
    opaque: UInt8[np.ndarray, "h bytes"] | None = None
    frame: int = 0
    frames: int = 1

    @classmethod
    def of(cls, photo: Photo) -> "Layout":
        valid = None if photo.rgba is None else photo.valid
        opaque = None if valid is None else np.packbits(valid[photo.box], axis=1)
        return cls(photo.pixels.shape[:2], photo.box, opaque, photo.frame, photo.frames)

    @classmethod
    def whole(cls, size: tuple[int, ...]) -> "Layout":
        return cls(size, (slice(0, size[0]), slice(0, size[1])))

    @property
    def box_size(self) -> tuple[int, int]:
        rows, columns = self.box
        return rows.stop - rows.start, columns.stop - columns.start

    def is_opaque(self) -> Bool[np.ndarray, "h w"] | None:
        """For each pixel of the box, or None if all are."""
        if self.opaque is None:
            return None
        return np.unpackbits(self.opaque, axis=1, count=self.box_size[1]).view(bool)

    def place(self, values: Shaped[np.ndarray, "h w"]) -> Shaped[np.ndarray, "H W"]:
        """A map of the box as a map of the picture, with 0 wherever there is no photo."""
        if (opaque := self.is_opaque()) is not None:
            values = values * opaque
        if values.shape == self.size:
            return values
        sides = zip(self.box, self.size, strict=True)
        return np.pad(values, [(span.start, length - span.stop) for span, length in sides])

    def histogram(self, levels: UInt8[np.ndarray, "H W"]) -> Int[np.ndarray, "1 256"]:
        """How many pixels of the photo itself have each level."""
        counts = count_levels(levels[self.box], opaque := self.is_opaque())
        return counts[:1] if opaque is None else counts[1:]


class Found:
    """What was found in one photo. Maps are (H, W) as displayed, each computed on first use.

    Attributes:
        frame, frames: which of the file's pictures was checked, from 0, and how many it holds.
        binary: whether the map was given as the whole numbers 0 and 1, and read as a mask.
    """

    def __init__(
        self,
        layout: Layout,
        rule: Verdict,
        levels: UInt8[np.ndarray, "H W"] | None = None,
        probability: Float32[np.ndarray, "H W"] | None = None,
        score: float | None = None,
        binary: bool = False,
    ) -> None:
        self.layout, self.frame, self.frames = layout, layout.frame, layout.frames
        self._rule, self._own_score, self.binary = rule, score, binary
        self._levels, self._probability = levels, probability
        self.has_own_score = score is not None

    @property
    def levels(self) -> UInt8[np.ndarray, "H W"]:
        """round(255 p): the map as it is saved and scored."""
        if self._levels is None:
            self._levels = self._compute_levels()
        return self._levels

    @property
    def probability(self) -> Float32[np.ndarray, "H W"]:
        """0..1: the chance that each pixel is spliced."""
        if self._probability is None:
            self._probability = self._compute_probability()
        return self._probability

    @property
    def surface(self) -> Float32[np.ndarray, "H W"]:
        """0..1: the map of a network's surface branch. Other localisers have only `probability`."""
        return self.probability

    @property
    def edge(self) -> Float32[np.ndarray, "H W"] | None:
        """0..1: the map of a network's edge branch, or None if there is none."""
        return None

    @cached
    def raw_score(self) -> float:
        """0..1, before calibration: the localiser's own score, or else the map's `peak`."""
        if self._own_score is not None:
            return self._own_score
        counts = self.layout.histogram(self.levels)
        return float(peak(counts)) if counts.any() else 0.0

    @property
    def score(self) -> float:
        """0..1: how suspect the whole photo is."""
        if self._own_score is not None and not self._rule.rescales:
            return self._own_score
        return float(self._rule.score(np.array(self.raw_score)))

    @property
    def flagged(self) -> bool:
        return self.score >= self._rule.threshold

    @property
    def verdict(self) -> str:
        """Either "possible splice" or "nothing found"."""
        return FLAGGED if self.flagged else CLEAR

    @property
    def mask(self) -> Bool[np.ndarray, "H W"]:
        """The pixels that are called spliced. There are none if the verdict is "nothing found"."""
        if not self.flagged:
            return np.zeros(self.layout.size, bool)
        return self.layout.place(self.levels[self.layout.box] >= SPLICED)

    def _compute_levels(self) -> UInt8[np.ndarray, "H W"]:
        """A localiser that only scores whole photos says the same of every pixel."""
        level = round(255 * self.score)
        return self.layout.place(np.full(self.layout.box_size, level, np.uint8))

    def _compute_probability(self) -> Float32[np.ndarray, "H W"]:
        return self.levels / np.float32(255)
