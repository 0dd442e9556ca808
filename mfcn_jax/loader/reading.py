"""Reading a stream in batches, ahead of the step that needs them."""

import collections
import math
import os
import pickle
import queue
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import jax

from mfcn_jax.augmentation.batch import Batch
from mfcn_jax.loader.buffers import Buffers, Layout, shared_file
from mfcn_jax.loader.stream import Stream
from mfcn_jax.loader.workers import Worker
from mfcn_jax.parallel import cores

_MOST_ROWS = 64  # In one job. Workers share a larger batch, so that few batches are in memory.
_MOST_WORKERS = 64


class Batches(Iterator[Batch]):
    """An endless iterator of batches, which must be closed after use.

    Attributes:
        ahead: how many batches it keeps ready or under way.
    """

    def __init__(self, stream: Stream, batch_size: int, start: int, workers: int) -> None:
        rows = batch_size // jax.process_count()
        self._first, self._batch_size = start * batch_size + rows * jax.process_index(), batch_size
        jobs = math.ceil(rows / _MOST_ROWS)
        self._jobs = [range(rows * i // jobs, rows * (i + 1) // jobs) for i in range(jobs)]
        self.ahead = 1 + math.ceil(3 * max(workers, 1) / jobs)

        file, layout = shared_file(), Layout(rows, stream.size, stream.forging)
        self._buffers = Buffers(file if workers else None, layout)
        self._threads = ThreadPoolExecutor(max(workers, 1), "mfcn-loader")
        processes: list[Worker] = []
        self.close: Callable[[], None] = weakref.finalize(
            self, _shut_down, self._threads, processes, file
        )
        processes += (Worker(file) for _ in range(workers))
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        self._write = None if workers else stream.writer()
        greeting = pickle.dumps((stream, layout)) if workers else b""
        self._starting = [self._threads.submit(self._ask, p, greeting) for p in processes]
        self._pending = collections.deque(self._order() for _ in range(self.ahead))

    def wait_until_ready(self) -> None:
        """Wait until every worker has started."""
        for worker in self._starting:
            worker.result()

    def __next__(self) -> Batch:
        batch, jobs = self._pending[0]
        for job in jobs:
            job.result()
        self._pending.popleft()
        self._pending.append(self._order())
        return batch

    def _order(self) -> tuple[Batch, list[Future[None]]]:
        slot, batch = self._buffers.take()
        jobs = [self._threads.submit(self._fill, slot, self._first, rows) for rows in self._jobs]
        self._first += self._batch_size
        return batch, jobs

    def _fill(self, slot: int, first: int, rows: range) -> None:
        if self._write:
            self._write(first, self._buffers.batch(slot), rows)
        else:
            self._ask(self._idle.get(), pickle.dumps((slot, first, rows)))

    def _ask(self, worker: Worker, request: bytes) -> None:
        try:
            worker.ask(request)
        finally:
            self._idle.put(worker)


def _shut_down(threads: ThreadPoolExecutor, workers: list[Worker], file: int) -> None:
    for worker in workers:
        worker.kill()
    threads.shutdown(cancel_futures=True)
    for worker in workers:
        worker.close()
    os.close(file)


def batches(stream: Stream, batch_size: int, start: int = 0, workers: int | None = None) -> Batches:
    """This process's part of every batch from step `start` on.

    The whole batch is the same however many machines share it, and whatever `workers` is: the
    number of processes that read, by default one for each core, or 0 for one thread.
    """
    workers = min(cores(), _MOST_WORKERS) if workers is None else workers
    return Batches(stream, batch_size, start, workers)
