"""`Localizer`: from a photo to where it was spliced, by any method.

JAX is imported only when the method is a network.
"""

import copy
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from mfcn_jax.datasets.opening import open_dataset
from mfcn_jax.datasets.samples import Dataset, Sample, report_exclusions
from mfcn_jax.datasets.seen import Seen, merged, seen_in, unknown_past
from mfcn_jax.decoding.images import ImageLike
from mfcn_jax.decoding.photos import Photo, each_image, read_photo
from mfcn_jax.errors import InputError
from mfcn_jax.evaluation.perturbations import Perturbation
from mfcn_jax.evaluation.results import Counts, Evaluation
from mfcn_jax.evaluation.verdict import FEWEST, Verdict
from mfcn_jax.inference.enhancement import ENHANCED, SURFACE
from mfcn_jax.inference.loading import open_model
from mfcn_jax.localizers.counting import count_each
from mfcn_jax.localizers.found import Found
from mfcn_jax.localizers.interface import Prediction, Predictor, Source
from mfcn_jax.localizers.named import as_predictor
from mfcn_jax.localizers.pipeline import check_each, check_one
from mfcn_jax.localizers.snapshot import Snapshot, path_of

if TYPE_CHECKING:
    from mfcn_jax.inference.network import NetworkPredictor
    from mfcn_jax.models.file import Model

Function = Callable[[np.ndarray], Prediction | ArrayLike]
PRECISIONS = ("auto", "float32", "bfloat16")


class Localizer:
    """Call it with a path, bytes, a Pillow image or an array, to get what is `Found` there.

    Args:
        model: a `Model`, a `Predictor`, or a function from uint8 RGB (H, W, 3) to a map (H, W).
        method: for a network, "surface" (the default) or "edge-enhanced".
        precision: what a network's encoder computes in. "auto" is bfloat16 on accelerators.

    Attributes:
        predictor: what computes the maps.
        verdict: the rule behind `Found.score` and `Found.verdict`.
    """

    def __init__(
        self,
        model: "Model | Predictor | Function",
        method: str | None = None,
        *,
        precision: str = "auto",
    ) -> None:
        if precision not in PRECISIONS:
            raise InputError(f"the precision is one of {', '.join(PRECISIONS)}, not {precision!r}")
        if isinstance(model, str | os.PathLike):
            raise InputError("a model's name or path goes to Localizer.load")
        if _is_a(model, "mfcn_jax.models.network", "MFCN"):
            raise InputError("a network needs its thresholds: give Localizer(Model(network))")
        if _is_a(model, "mfcn_jax.models.file", "Model"):
            from mfcn_jax.inference.network import NetworkPredictor

            dtype = None if precision == "auto" else precision
            self.predictor: Predictor = NetworkPredictor(model, method or SURFACE, dtype)  # type: ignore[arg-type]
        else:
            self.predictor = as_predictor(model)
            if method is not None or precision != "auto":
                self._network("a method" if method else "a precision")
        self.verdict: Verdict = self.predictor.verdict
        self._fitted_on: Seen | None = None

    @classmethod
    def load(
        cls,
        model: str | os.PathLike[str] | None = None,
        *,
        encoder: str | type | None = None,
        method: str | None = None,
        threshold: float | None = None,
        edge_threshold: float | None = None,
        precision: str = "auto",
    ) -> "Localizer":
        """Open a localiser, by default the shipped model.

        Args:
            model: a built-in name, a model file, a run folder, `RUN/checkpoints/STEP`, a DWT-DRLBP
                model file, or a function or `Predictor` of your own as `package.module:name`.
            encoder: the class, or `package.module:Class`, for a model with an encoder of your own.
            threshold, edge_threshold: the network's outputs that the maps show as 0.5, in place
                of those fitted on validation data. The verdict's error rates then no longer hold.
        """
        if edge_threshold is not None and method != ENHANCED:
            raise InputError(f"an edge threshold has no effect unless the method is {ENHANCED}")
        localizer = cls(open_model(model, encoder), method, precision=precision)
        given = {"threshold": threshold, "edge_threshold": edge_threshold}
        if changes := {name: value for name, value in given.items() if value is not None}:
            return localizer.changed(
                localizer._network("a threshold").method, verdicts={}, **changes
            )
        return localizer

    def __call__(self, image: ImageLike | Photo) -> Found:
        """Raises `NotApplicable` if the method does not apply to this photo."""
        source = Source(lambda: read_photo(image), path_of(image))
        return check_one(self.predictor, self.verdict, source)

    def each(self, images: Iterable[ImageLike | Photo]) -> Iterator[Found]:
        """The same for many images, in order, on all cores and devices. It reads a few ahead."""
        return self._each(each_image(images))  # Not a generator, so that a misuse raises at once.

    def _each(self, images: Iterable[ImageLike | Photo]) -> Iterator[Found]:
        def finish(_: Snapshot, __: None, found: Found) -> Found:
            found.raw_score  # noqa: B018 (computes the map while on a worker thread)
            return found

        results = check_each(
            self.predictor,
            self.verdict,
            map(Snapshot, images),
            Snapshot.read,
            finish,
            Snapshot.size,
            True,
        )
        for _, found in results:
            if isinstance(found, InputError):
                raise found
            yield found

    def count(
        self,
        samples: Sequence[Sample],
        perturbations: Sequence[Perturbation] = (),
        digests: bool = False,
    ) -> Iterator[tuple[Sample, Counts | InputError]]:
        """Each sample in turn, with the counts that its scores follow from, or why it has none."""
        return count_each(self.predictor, self.verdict, samples, perturbations, digests)

    def fitted(self, data: str | os.PathLike[str] | Dataset) -> "Localizer":
        """This localiser with a verdict that flags at most 5% of a dataset's authentic images.

        Only labels are needed. `evaluate` counts these images as the localiser's validation set.
        """
        samples = [sample._replace(mask=None) for sample in open_dataset(data, masks=False).samples]
        counted = list(self.count(samples, digests=True))
        result = Evaluation.collect(counted, self.verdict)
        report_exclusions(result.excluded)
        if min(result.tampered, result.authentic) < FEWEST:
            raise InputError(
                f"a verdict is fitted on at least {FEWEST} images of each class, and "
                f"{result.tampered} tampered and {result.authentic} authentic ones were checked"
            )
        other = copy.copy(self)
        other.verdict = Verdict.fit(result.raw, result.labels)
        known = [(s, own.digest or "") for s, own in counted if isinstance(own, Counts)]
        other._fitted_on = seen_in([], known)
        return other

    def seen(self) -> Seen | None:
        """The images that it was trained or fitted on, or None if that is unknown."""
        own = self.predictor.seen()
        return own if self._fitted_on is None else merged(own or unknown_past(), self._fitted_on)

    def changed(self, method: str, **changes: object) -> "Localizer":
        """The same network with another method, and other thresholds or verdicts."""
        return type(self)(self._network("a method").changed(method, **changes))

    @property
    def is_network(self) -> bool:
        return _is_a(self.predictor, "mfcn_jax.inference.network", "NetworkPredictor")

    @property
    def model(self) -> "Model":
        """A network's weights, thresholds and verdicts."""
        return self._network("`model`").model

    @property
    def method(self) -> str | None:
        """Which of a network's maps is used. None for any other localiser."""
        return self._network("").method if self.is_network else None

    @property
    def methods(self) -> tuple[str, ...]:
        """The methods that it can serve."""
        return self._network("").methods if self.is_network else ()

    def _network(self, what: str) -> "NetworkPredictor":
        if not self.is_network:
            name = self.predictor.name or type(self.predictor).__name__
            raise InputError(f"{what} applies only to a network, and {name} is none")
        return self.predictor  # type: ignore[return-value]


def _is_a(value: object, module: str, name: str) -> bool:
    """`isinstance`, without importing a module that imports JAX."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
