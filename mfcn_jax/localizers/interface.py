"""The interface behind `Localizer`: a `Predictor` turns a photo into a map.

A new method is a subclass with a `predict`. One that works in batches, as a network does, or
without the photo's pixels, as saved maps do, replaces the three stages instead.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from mfcn_jax.datasets.seen import Seen
from mfcn_jax.decoding.images import as_array
from mfcn_jax.decoding.maps import to_levels
from mfcn_jax.decoding.photos import Photo
from mfcn_jax.errors import InputError, NotApplicable
from mfcn_jax.evaluation.verdict import Verdict
from mfcn_jax.localizers.found import Found, Layout, cached


class BadPrediction(InputError):
    """A localiser's answer is no map of the photo. Unlike a bad file, this ends the whole job."""


@dataclasses.dataclass(frozen=True)
class Prediction:
    """A localiser's answer for one photo.

    Attributes:
        map: 0..1, uint8 levels or a mask, of the size of `Photo.pixels` or of `Photo.interior`.
            Without one, every pixel gets the score.
        score: 0..1 for the whole photo. Without one, it comes from the map.
    """

    map: ArrayLike | None = None
    score: float | None = None


class Source:
    """A photo that is decoded when it is first asked for, and its path if it has one."""

    def __init__(self, read: Callable[[], Photo], path: str | None = None) -> None:
        self._read, self.path = read, path

    @cached
    def photo(self) -> Photo:
        return self._read()


class Predictor:
    """The method inside a `Localizer`.

    Attributes:
        name: what results call it.
        verdict: the rule that turns its scores into verdicts, if one was fitted for it.
        thread_safe: whether `predict` may run on all cores at once.
        repeatable: whether an equal `describe()` means equal maps, so that `locate` may keep
            those of an interrupted job.
    """

    name: str = ""
    verdict: Verdict = Verdict()
    thread_safe: bool = False
    repeatable: bool = False

    def predict(self, photo: Photo) -> Prediction | ArrayLike:
        """The photo's map, or a `Prediction`. Raise `NotApplicable` if it cannot be judged."""
        raise NotImplementedError(f"{type(self).__name__} defines no predict(photo)")

    def describe(self) -> dict[str, object]:
        """All that decides its maps, as JSON values. Results record it."""
        return {"model": self.name or type(self).__name__}

    def seen(self) -> Seen | None:
        """The images that it has learnt from, or None if that is unknown."""
        return None

    def prepare(self, source: Source) -> tuple[Layout, object]:
        """Stage 1, on any thread: where the photo lies, and the job for `run`."""
        photo = source.photo
        return Layout.of(photo), self._answer(photo) if self.thread_safe else photo

    def run(self, jobs: Iterable[object]) -> Iterator[object]:
        """Stage 2, on the calling thread: for each job in turn, an answer or an `InputError`."""
        for job in jobs:
            try:
                yield self._answer(job) if isinstance(job, Photo) else job
            except NotApplicable as error:
                yield NotApplicable(str(error))

    def finish(self, layout: Layout, answer: object, rule: Verdict) -> Found:
        """Stage 3, on any thread: check the answer, and judge the photo by `rule`."""
        try:
            return _checked(layout, answer, rule)
        except InputError as error:
            name = self.name or type(self).__name__
            raise BadPrediction(f"{name} gave no usable answer: {error}") from error

    def _answer(self, photo: Photo) -> Prediction:
        answer = self.predict(photo)
        given = answer if isinstance(answer, Prediction) else Prediction(answer)
        # The method may write its next map into the same array while this one waits.
        own = given.map.copy() if isinstance(given.map, np.ndarray) else given.map
        return Prediction(own, given.score)


class FunctionPredictor(Predictor):
    """Any function of a photo's pixels, uint8 RGB (H, W, 3), with what `predict` may return."""

    def __init__(self, function: Callable[[np.ndarray], Prediction | ArrayLike]) -> None:
        self._function, self.name = function, getattr(function, "__name__", "a function")

    def predict(self, photo: Photo) -> Prediction | ArrayLike:
        return self._function(photo.pixels)


def _checked(layout: Layout, answer: object, rule: Verdict) -> Found:
    assert isinstance(answer, Prediction)
    score = None if answer.score is None else _checked_score(answer.score)
    if answer.map is None:
        if score is None:
            raise InputError("it has neither a map nor a score")
        return Found(layout, rule, score=score)
    values = as_array(answer.map, "a map")
    if values.shape not in (layout.size, layout.box_size):
        raise InputError(f"the map has the shape {values.shape}, and the photo {layout.size}")
    if values.shape != layout.size:
        values = layout.place(values)
    probability = values.astype(np.float32, copy=False) if values.dtype.kind == "f" else None
    levels = to_levels(values if probability is None else probability)
    binary = values.dtype.kind in "iu" and values.max() == 1
    return Found(layout, rule, levels, probability, score, bool(binary))


def _checked_score(score: object) -> float:
    value = as_array(score, "a score")
    if value.size != 1 or not 0 <= value.item() <= 1:
        raise InputError(f"a score is one number from 0 to 1, not {score}")
    return float(value.item())
