"""Working through many files on every core."""

import collections
import os
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

from mfcn_jax.errors import InputError

T = TypeVar("T")
R = TypeVar("R")


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def pixel_budget() -> int:
    """How many pixels may be in flight: a large camera's photo on each core, and at least 128M."""
    return max(128, 16 * cores()) * 10**6


def attempt_each(
    function: Callable[[T], R],
    items: Iterable[T],
    threads: int | None = None,
    pixels: Callable[[T], int] | None = None,
    sizes_known: bool = False,
) -> Generator[tuple[T, R | InputError], None, None]:
    """Each item with its result, or the `InputError` that it raised, in order.

    Only two items for each thread run ahead of the consumer. Closing the generator waits for
    those that have started.

    Args:
        threads: by default one for each core.
        pixels: an item's size. With it, the items that are running, waiting or with the consumer
            stay within `pixel_budget()` together; a larger one runs alone.
        sizes_known: `pixels` reads no file, so that no item need be taken early to measure it.
    """

    def attempt(item: T) -> tuple[T, R | InputError]:
        try:
            return item, function(item)
        except InputError as error:
            return item, type(error)(str(error))  # Without the frames that hold its arrays.

    threads, budget = threads or cores(), pixel_budget()
    sized: Generator[tuple[T, int | InputError], None, None]
    if pixels and not sizes_known:  # Reading a header may wait for a disk or a network.
        sized = attempt_each(pixels, items, threads)
    else:
        sized = ((item, pixels(item) if pixels else 0) for item in items)
    pending: collections.deque[Future[tuple[T, R | InputError]]] = collections.deque()
    sizes: collections.deque[int] = collections.deque()
    pool, consumer = ThreadPoolExecutor(threads), threading.get_ident()

    def oldest() -> tuple[T, R | InputError]:
        result = pending[0].result()  # If this is interrupted, the item is still waited for.
        pending.popleft()
        sizes.popleft()
        return result

    try:
        for item, found in sized:
            size = found if isinstance(found, int) else 0
            while pending and (len(pending) >= 2 * threads or sum(sizes) + size > budget):
                yield oldest()
            pending.append(pool.submit(attempt, item))
            sizes.append(size)
        while pending:
            yield oldest()
    finally:
        sized.close()
        # The garbage collector may end this generator on any thread, where a join can deadlock.
        pool.shutdown(wait=False, cancel_futures=True)
        if threading.get_ident() == consumer:
            wait([future for future in pending if not future.cancelled()])
