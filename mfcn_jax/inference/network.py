"""A trained network as a localiser: from its logits at several scales to its maps."""

import copy
import dataclasses
import hashlib
import math
import numbers
from collections.abc import Iterable, Iterator
from typing import cast

import numpy as np
from jaxtyping import Float32, UInt8

from mfcn_jax.datasets.seen import Seen, seen_by_lists
from mfcn_jax.decoding.images import resize, shrink
from mfcn_jax.decoding.maps import to_levels
from mfcn_jax.errors import InputError, unknown
from mfcn_jax.evaluation.verdict import Verdict
from mfcn_jax.inference.engine import Engine
from mfcn_jax.inference.enhancement import ENHANCED, METHODS, SURFACE, enhance
from mfcn_jax.inference.tiling import TiledImage
from mfcn_jax.localizers.found import Found, Layout, cached
from mfcn_jax.localizers.interface import Predictor, Source
from mfcn_jax.models.file import Model
from mfcn_jax.models.weights import named_arrays
from mfcn_jax.runtime.settings import refuse_fork, standard_jax
from mfcn_jax.storage import paths

_FILL_SIDE = 2048  # Hole filling needs about 100 bytes a pixel.
_STRIP = 256  # Columns. In strips, a large photo's map never stands whole in floats.


class NetworkPredictor(Predictor):
    """A model on this process's devices. It sees a photo without bars, borders or transparency."""

    repeatable = True

    def __init__(self, model: Model, method: str = SURFACE, precision: str | None = None) -> None:
        self.engine = Engine(model.network, precision)
        self._lists: dict[str, Seen | None] = {}  # Shared with the `changed` copies.
        self._configure(model, method)

    def changed(self, method: str, **changes: object) -> "NetworkPredictor":
        """The same weights with another method, and other fields of the `Model`."""
        other = copy.copy(self)
        other._configure(dataclasses.replace(self.model, **changes), method)  # type: ignore[arg-type]
        return other

    def _configure(self, model: Model, method: str) -> None:
        if method not in METHODS:
            raise unknown("method", str(method), METHODS)
        if method not in self.methods:
            raise InputError(f"this model has no edge branch, which {ENHANCED} needs")
        for threshold in model.threshold, model.edge_threshold:
            if not (isinstance(threshold, numbers.Real) and 0 < threshold < 1):
                raise InputError(f"a threshold is a number between 0 and 1, not {threshold!r}")
        self.model, self.method, self.verdict = model, method, model.verdict(method)

    @property
    def methods(self) -> tuple[str, ...]:
        return METHODS[: self.engine.branches]

    def describe(self) -> dict[str, object]:
        model = self.model
        return {
            "model_sha256": model.sha256 or _digest_of_weights(model),
            "method": self.method,
            "thresholds": {"surface": float(model.threshold), "edge": float(model.edge_threshold)},
            "sides": list(model.sides),
            "mirror": model.mirror,
            "precision": self.engine.dtype,
        }

    def seen(self) -> Seen | None:
        if self.model.seen is not None or self.model.path is None:
            return self.model.seen
        # A model file of version 0.1.0 has no record, but its run may have lists of files.
        if (run := paths.parent(self.model.path)) not in self._lists:
            self._lists[run] = seen_by_lists(run)
        return self._lists[run]

    def prepare(self, source: Source) -> tuple[Layout, object]:
        refuse_fork()
        photo, model, engine = source.photo, self.model, self.engine
        tiled = TiledImage(
            photo.interior, engine.tiling, engine.branches, model.sides, model.mirror
        )
        return Layout.of(photo), tiled

    def run(self, jobs: Iterable[object]) -> Iterator[object]:
        return self.engine.run(cast(Iterable[TiledImage], jobs))

    def finish(self, layout: Layout, answer: object, rule: Verdict) -> Found:
        assert isinstance(answer, TiledImage)
        return _FromLogits(layout, rule, answer.logits(), self.model, self.method)


def _digest_of_weights(model: Model) -> str:
    """What names a model that came from no file."""
    digest = hashlib.sha256()
    with standard_jax():
        for name, array in sorted(named_arrays(model.network).items()):
            digest.update(name.encode() + np.asarray(array).tobytes())
    return digest.hexdigest()


class _FromLogits(Found):
    def __init__(
        self,
        layout: Layout,
        rule: Verdict,
        logits: list[Float32[np.ndarray, "branches _ _"]],
        model: Model,
        method: str,
    ) -> None:
        super().__init__(layout, rule)
        self._logits, self._method = logits, method
        self._thresholds = model.threshold, model.edge_threshold

    def _branch(self, index: int) -> Float32[np.ndarray, "h w"]:
        """The mean over scales, at the finest, shifted so that the branch's threshold is 0.5."""
        size, threshold = self._logits[-1].shape[1:], self._thresholds[index]
        logit = np.mean([resize(scale[index], *size) for scale in self._logits], 0)
        return 0.5 + 0.5 * np.tanh((logit - math.log(threshold / (1 - threshold))) / 2)

    def _enlarged(self, values: Float32[np.ndarray, "h w"]) -> Float32[np.ndarray, "H W"]:
        return self.layout.place(resize(values, *self.layout.box_size))

    @cached
    def surface(self) -> Float32[np.ndarray, "H W"]:  # type: ignore[override]
        return self.probability if self._method == SURFACE else self._enlarged(self._branch(0))

    @cached
    def edge(self) -> Float32[np.ndarray, "H W"] | None:  # type: ignore[override]
        return self._enlarged(self._branch(1)) if len(self._logits[0]) > 1 else None

    @cached
    def _analysed(self) -> Float32[np.ndarray, "h w"]:
        """The method's map, at the size at which it was computed."""
        if self._method == SURFACE:
            return self._branch(0)
        return enhance(*(shrink(self._branch(index), _FILL_SIDE) for index in (0, 1)))

    def _compute_probability(self) -> Float32[np.ndarray, "H W"]:
        return self._enlarged(self._analysed)

    def _compute_levels(self) -> UInt8[np.ndarray, "H W"]:
        height, width = self.layout.box_size
        wide = resize(self._analysed, len(self._analysed), width)
        levels = np.empty((height, width), np.uint8)
        for left in range(0, width, _STRIP):
            strip = wide[:, left : left + _STRIP]
            levels[:, left : left + _STRIP] = to_levels(resize(strip, height, strip.shape[1]))
        return self.layout.place(levels)
