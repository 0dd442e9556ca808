"""`Localizer`: from a photo to where it was spliced."""

import copy
import dataclasses
import math
import os
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from mfcn_jax.decoding.images import ImageLike, read_image, resize, shrink
from mfcn_jax.decoding.masks import to_levels
from mfcn_jax.errors import InputError, unknown
from mfcn_jax.evaluation.scores import SPLICED, count_levels, peak
from mfcn_jax.evaluation.verdict import CLEAR, FLAGGED, Verdict
from mfcn_jax.inference.engine import Engine
from mfcn_jax.inference.enhancement import enhance
from mfcn_jax.models.file import Model
from mfcn_jax.runtime.process import tune_process

SURFACE, ENHANCED = METHODS = ("surface", "edge-enhanced")
_FILL_SIDE = 2048  # Hole filling needs about 100 bytes a pixel.


class Found:
    """What was found in one image. Maps are (H, W) as displayed, each computed on first use."""

    def __init__(
        self, size: tuple[int, ...], logits: list[np.ndarray], model: Model, method: str
    ) -> None:
        self._size, self._logits, self._model, self._method = size, logits, model, method
        self._rule = model.verdict(method)

    def _branch(self, index: int, threshold: float) -> np.ndarray:
        """The mean over scales, at the finest of them, shifted so that `threshold` becomes 0.5."""
        size = self._logits[-1].shape[1:]
        logit = np.mean([resize(scale[index], *size) for scale in self._logits], 0)
        return 0.5 + 0.5 * np.tanh((logit - math.log(threshold / (1 - threshold))) / 2)

    @cached_property
    def surface(self) -> np.ndarray:
        """float32 0..1: that a pixel is spliced."""
        if self._method == SURFACE:
            return self.probability
        return resize(self._branch(0, self._model.threshold), *self._size)

    @cached_property
    def edge(self) -> np.ndarray | None:
        """float32 0..1: that a pixel is on a spliced region's outline. None from an SFCN."""
        if len(self._logits[0]) < 2:
            return None
        return resize(self._branch(1, self._model.edge_threshold), *self._size)

    @cached_property
    def _analysed(self) -> np.ndarray:
        """The map of the localizer's method, at the size at which it was computed."""
        if self._method == SURFACE:
            return self._branch(0, self._model.threshold)
        thresholds = self._model.threshold, self._model.edge_threshold
        surface, edge = (shrink(self._branch(*pair), _FILL_SIDE) for pair in enumerate(thresholds))
        return enhance(surface, edge)

    @cached_property
    def probability(self) -> np.ndarray:
        """float32 0..1: the map of the localizer's method."""
        return resize(self._analysed, *self._size)

    @cached_property
    def levels(self) -> np.ndarray:
        """uint8: `probability` as it is saved and scored."""
        height, width = self._size
        wide = resize(self._analysed, len(self._analysed), width)
        levels = np.empty(self._size, np.uint8)
        # In strips, a large photo's map never stands whole in floats.
        for left in range(0, width, 256):
            strip = wide[:, left : left + 256]
            levels[:, left : left + 256] = to_levels(resize(strip, height, strip.shape[1]))
        return levels

    @property
    def mask(self) -> np.ndarray:
        """bool: the pixels that are called spliced."""
        return self.levels >= SPLICED

    @cached_property
    def score(self) -> float:
        """0..1: how suspect the whole image is."""
        return float(self._rule.score(peak(count_levels(self.levels))))

    @property
    def verdict(self) -> str:
        """Either "possible splice" or "nothing found"."""
        return FLAGGED if self.score >= self._rule.threshold else CLEAR


class Localizer:
    """Call it with a path, a Pillow image or an array, to get what is `Found` there."""

    def __init__(self, model: Model, method: str = SURFACE) -> None:
        self._engine = Engine(model.network)
        self._configure(model, method)

    @classmethod
    def load(
        cls,
        model: str | os.PathLike[str] | None = None,
        *,
        method: str = SURFACE,
        threshold: float | None = None,
        edge_threshold: float | None = None,
    ) -> "Localizer":
        """Open a model file or a run folder, or by default the shipped model.

        Args:
            method: "surface" or "edge-enhanced".
            threshold, edge_threshold: the network's outputs that the maps show as 0.5, in place
                of those fitted on validation data. The verdict's error rates then no longer hold.
        """
        tune_process()
        localizer = cls(Model.load(model), method)
        given = {"threshold": threshold, "edge_threshold": edge_threshold}
        if changes := {name: value for name, value in given.items() if value is not None}:
            if edge_threshold is not None and method == SURFACE:
                raise InputError(f"an edge threshold has no effect unless the method is {ENHANCED}")
            return localizer.changed(method, verdicts={}, **changes)
        return localizer

    def changed(self, method: str, **changes: object) -> "Localizer":
        """The same network with another method, and other thresholds or verdicts."""
        other = copy.copy(self)
        other._configure(dataclasses.replace(self.model, **changes), method)  # type: ignore[arg-type]
        return other

    def _configure(self, model: Model, method: str) -> None:
        if method not in METHODS:
            raise unknown("method", method, METHODS)
        if method not in self.methods:
            raise InputError(f"this model has no edge branch, which {ENHANCED} needs")
        for threshold in model.threshold, model.edge_threshold:
            if not 0 < threshold < 1:
                raise InputError(f"a threshold lies between 0 and 1, not at {threshold}")
        self.model, self.method = model, method

    @property
    def methods(self) -> tuple[str, ...]:
        """The methods that this network can serve."""
        return METHODS[: self._engine.branches]

    @property
    def verdict(self) -> Verdict:
        """The rule behind `Found.score` and `Found.verdict`."""
        return self.model.verdict(self.method)

    def __call__(self, image: ImageLike) -> Found:
        return next(self.each([image]))

    def each(self, images: Iterable[ImageLike]) -> Iterator[Found]:
        """The same for many images, lazily and in order, in batches that fill the devices."""
        model = self.model
        for size, logits in self._engine.run(map(read_image, images), model.sides, model.mirror):
            yield Found(size, logits, model, self.method)

    def predict(self, images: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """The `levels` of `each` image."""
        return (found.levels for found in self.each(images))
