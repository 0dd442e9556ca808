import contextlib
import os
import signal
import time

import pytest

from mfcn_jax.bench.worker import Worker, WorkerError


@pytest.fixture
def worker():
    with contextlib.closing(Worker({"ONLY_THERE": "yes"})) as worker:
        yield worker


def test_errors_are_sorted_by_kind_and_the_worker_carries_on(worker):
    with pytest.raises(MemoryError):
        worker.call(bytearray, 2**60)
    with pytest.raises(MemoryError):
        worker.call(exec, "raise RuntimeError('RESOURCE_EXHAUSTED: failed to allocate 90 GiB')")
    with pytest.raises(WorkerError, match="ZeroDivisionError"):
        worker.call(divmod, 1, 0)
    assert worker.call(os.getenv, "ONLY_THERE") == "yes" and "ONLY_THERE" not in os.environ


@pytest.mark.parametrize("number, error", [(signal.SIGKILL, MemoryError), (14, WorkerError)])
def test_only_a_kill_counts_as_running_out_of_memory(worker, number, error):
    with pytest.raises(error):
        worker.call(signal.raise_signal, number)


def test_a_call_that_runs_late_ends_with_its_worker(worker):
    process = worker.call(os.getpid)
    worker.start(time.sleep, 600)
    with pytest.raises(TimeoutError):
        worker.result(0.01)
    worker.close()
    with pytest.raises(ProcessLookupError):
        os.kill(process, 0)
