"""Many photos through a localiser: reading and finishing on all cores, beside the device."""

import collections
import contextlib
import math
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import NamedTuple, TypeVar

from mfcn_jax.errors import InputError
from mfcn_jax.evaluation.verdict import Verdict
from mfcn_jax.localizers.found import Found, Layout
from mfcn_jax.localizers.interface import BadPrediction, Predictor, Source
from mfcn_jax.parallel import attempt_each

T = TypeVar("T")
K = TypeVar("K")
R = TypeVar("R")


class _Step(NamedTuple):
    """An item between two stages. `work` is its job, its answer or its `InputError`."""

    item: object
    work: object
    kept: object = None
    layout: Layout | None = None


def check_one(predictor: Predictor, rule: Verdict, source: Source) -> Found:
    """The three stages for one photo, on the calling thread."""
    layout, job = predictor.prepare(source)
    if isinstance(answer := next(predictor.run([job])), InputError):
        raise answer
    return predictor.finish(layout, answer, rule)


def check_each(
    predictor: Predictor,
    rule: Verdict,
    items: Iterable[T],
    read: Callable[[T], tuple[Source, K]],
    finish: Callable[[T, K, Found], R],
    pixels: Callable[[T], int],
    sizes_known: bool = False,
) -> Generator[tuple[T, R | InputError]]:
    """Each item in turn, with its result or with why it has none.

    The photos in flight stay within a budget of pixels before the localiser's `run`, and again
    after it. Closing the iterator waits for the `finish` calls that have begun.

    Args:
        read: on a worker thread, an item's photo and something small to keep for `finish`.
        finish: on a worker thread, the result.
        pixels, sizes_known: as for `attempt_each`.
    """

    def prepare(item: T) -> _Step:
        source, kept = read(item)
        layout, job = predictor.prepare(source)
        return _Step(item, job, kept, layout)

    def conclude(step: _Step) -> R | InputError:
        if isinstance(step.work, InputError) or step.layout is None:
            return step.work  # type: ignore[return-value]
        return finish(step.item, step.kept, predictor.finish(step.layout, step.work, rule))  # type: ignore[arg-type]

    with contextlib.ExitStack() as stack:
        prepared = attempt_each(prepare, items, pixels=pixels, sizes_known=sizes_known)
        stack.callback(prepared.close)  # type: ignore[attr-defined]
        steps = (_Step(i, s) if isinstance(s, InputError) else s for i, s in prepared)
        done = attempt_each(conclude, _run(predictor, steps), pixels=_size, sizes_known=True)
        stack.callback(done.close)  # type: ignore[attr-defined]
        for step, result in done:
            if isinstance(result, BadPrediction):
                raise result
            yield step.item, result  # type: ignore[misc]


def _size(step: _Step) -> int:
    return math.prod(step.layout.size) if step.layout else 0


def _run(predictor: Predictor, steps: Iterable[_Step]) -> Iterator[_Step]:
    """Replace each job by its answer. Items that have failed keep their place in the order."""
    waiting: collections.deque[_Step] = collections.deque()

    def jobs() -> Iterator[object]:
        for step in steps:
            waiting.append(step._replace(work=None) if step.layout else step)
            if step.layout:
                yield step.work

    for answer in predictor.run(jobs()):
        while not waiting[0].layout:
            yield waiting.popleft()
        yield waiting.popleft()._replace(work=answer)
    yield from waiting
