"""Working through many files on every core."""

import collections
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from mfcn_jax.errors import InputError

T = TypeVar("T")
R = TypeVar("R")


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def attempt_each(
    function: Callable[[T], R], items: Iterable[T], threads: int | None = None
) -> Iterator[tuple[T, R | InputError]]:
    """Each item with its result, or the `InputError` that it raised, in order.

    Only a few items run ahead of the consumer, which bounds memory.
    """

    def attempt(item: T) -> tuple[T, R | InputError]:
        try:
            return item, function(item)
        except InputError as error:
            return item, type(error)(str(error))  # Without the frames that hold its arrays.

    threads = threads or min(cores(), 16)
    pending: collections.deque[Future[tuple[T, R | InputError]]] = collections.deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(attempt, item))
            if len(pending) >= 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def alongside(
    stream: Callable[[Iterable[Any]], Iterator[R]], pairs: Iterable[tuple[T, Any]]
) -> Iterator[tuple[T, R]]:
    """Send the second of each pair through `stream`, and give each result its first back.

    `stream` may read ahead. `itertools.tee` would hold on to dozens of images.
    """
    waiting: collections.deque[T] = collections.deque()

    def inputs() -> Iterator[Any]:
        for tag, item in pairs:
            waiting.append(tag)
            yield item

    for result in stream(inputs()):
        yield waiting.popleft(), result
