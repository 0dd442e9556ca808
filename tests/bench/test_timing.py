"""The timing rule, on simulated sources and devices with a fake clock."""

import collections
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mfcn_jax.bench.timing import Job, sustained


class Clock:
    now = 0.0

    def __call__(self):
        return self.now

    def until(self, moment):
        self.now = max(self.now, moment)


class Source:
    """Makes batch after batch in the `costs` given, and rests while `ahead` of them wait."""

    def __init__(self, clock, costs, ahead):
        self.clock, self.costs, self.finished = clock, itertools.cycle(costs), 0.0
        self.queue = collections.deque()
        for _ in range(ahead):
            self.order()

    def order(self):
        self.finished = max(self.finished, self.clock.now) + next(self.costs)
        self.queue.append(self.finished)

    def __next__(self):
        self.clock.until(self.queue.popleft())
        self.order()


def pipeline(clock, costs, ahead, step, images=256):
    """A source that filled its queue during a long compilation, and an asynchronous device."""
    source, free = Source(clock, costs, ahead), 0.0
    clock.until(1000)

    def call():
        nonlocal free
        next(source)
        free = max(free, clock.now) + step
        return free

    return Job(call, images, clock.until, in_flight=2, source=source, ahead=ahead)


@given(st.integers(5, 200), st.floats(0.05, 2), st.integers(1, 64), st.integers(1, 9))
def test_a_source_that_stalls_is_reported_at_its_mean_rate(period, stall, ahead, parts):
    clock, costs = Clock(), [0.01] * (period - 1) + [stall]
    timing = sustained(pipeline(clock, costs, ahead, step=0.001), 5, parts, clock)
    assert timing.images_per_second == pytest.approx(256 * period / sum(costs), rel=0.1)


def test_bursts_of_sixteen_batches_are_not_taken_for_the_rate():
    clock, costs = Clock(), [16 * 256 / 800] + [0] * 15
    timing = sustained(pipeline(clock, costs, 16, step=0.05), 5, 7, clock)
    assert timing.images_per_second == pytest.approx(800, rel=0.1)


@pytest.mark.parametrize("step", [0.001, 0.015])
def test_a_queue_that_would_outlast_the_window_does_not_count(step):
    clock = Clock()
    timing = sustained(pipeline(clock, [0.02], 500, step), 1, 4, clock)
    assert timing.images_per_second == pytest.approx(256 / 0.02, rel=0.03)


def test_work_that_the_device_has_not_finished_does_not_count():
    clock = Clock()
    timing = sustained(pipeline(clock, [0.001], 4, step=0.5), 2, 1, clock)
    assert timing.images_per_second == pytest.approx(256 / 0.5, rel=0.01)


def test_calls_that_return_early_do_not_raise_the_quartiles():
    clock = Clock()
    timing = sustained(pipeline(clock, [0.001], 4, step=2), 0.5, 7, clock)
    assert timing.quartiles == pytest.approx([128, 128])


def test_the_quartiles_are_those_of_the_parts_and_the_rate_is_not_their_median():
    clock, costs = Clock(), iter([9, 9, 1, 2, 2, 4, 16])
    job = Job(lambda: clock.until(clock.now + next(costs)), images=8)
    timing = sustained(job, 1, 5, clock)
    assert timing == (8 * 5 / 25, [2, 4], [1, 2, 2, 4, 16], 1)
