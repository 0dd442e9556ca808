"""The one rule by which every speed is measured, ours and the peers'.

A speed is images over wall time across one unbroken window. The window opens when nothing is left
in any queue, and closes when the device has finished, so it holds all the work that it counts.
"""

import collections
import dataclasses
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

_STALLS = 20  # A window lasts this many times its longest stall, so one more or less is 5%.
_LONGEST = 10  # But no more than this many times the seconds that were asked for.


def _already_done(result: object) -> None:
    """The wait for a call that finishes its work before it returns."""


@dataclasses.dataclass(frozen=True)
class Job:
    """Work that can be repeated without end.

    Attributes:
        call: starts the work on one batch.
        images: in one batch.
        wait: takes what `call` returned, and returns when that work is finished.
        in_flight: how many calls may be unfinished when the next starts, to keep a device busy.
        source: the batches that `call` consumes, if they are read ahead.
        ahead: the most batches that all the queues of `source` can hold.
        warm_up: the fewest calls that are made before the window opens.
    """

    call: Callable[[], object]
    images: int
    wait: Callable[[object], object] = _already_done
    in_flight: int = 0
    source: Iterator[object] | None = None
    ahead: int = 0
    warm_up: int = 2


class Timing(NamedTuple):
    """One window, cut into parts of equally many calls.

    Attributes:
        images_per_second: all the window's images over all its time.
        quartiles: the lower and upper quartile of the parts' images a second.
        seconds: the mean time of a call in each part.
        calls_per_timing: the calls in each part.
    """

    images_per_second: float
    quartiles: list[float]
    seconds: list[float]
    calls_per_timing: int


def sustained(
    job: Job, seconds: float, parts: int = 1, clock: Callable[[], float] = time.perf_counter
) -> Timing:
    """Time `job` for at least `seconds`, and for longer if it stalls."""
    began, calls = clock(), 0
    while calls < job.warm_up or clock() - began < seconds / 5:
        job.wait(job.call())
        calls += 1
    if job.source is not None:
        # The queues fill while nobody reads them. The second pass takes what came in meanwhile.
        for _ in range(2 * job.ahead):
            next(job.source)

    running: collections.deque[object] = collections.deque()
    marks, longest = [clock()], 0.0
    while True:
        for _ in range(parts):
            running.append(job.call())
            if len(running) > job.in_flight:
                job.wait(running.popleft())
            marks.append(clock())
            longest = max(longest, marks[-1] - marks[-2])
        elapsed = marks[-1] - marks[0]
        stall = longest - elapsed / (len(marks) - 1)
        # The first calls return before their work is done, which must not shape a whole part.
        enough = len(marks) > 2 * job.in_flight * parts
        if enough and elapsed >= min(max(seconds, _STALLS * stall), _LONGEST * seconds):
            break
    while running:
        job.wait(running.popleft())
    marks[-1] = clock()

    calls = len(marks) - 1
    each = np.diff(marks[:: calls // parts]) / (calls // parts)
    return Timing(
        images_per_second=job.images * calls / (marks[-1] - marks[0]),
        quartiles=(job.images / np.percentile(each, [75, 25])).tolist(),
        seconds=each.tolist(),
        calls_per_timing=calls // parts,
    )
