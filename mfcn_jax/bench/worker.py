"""Running timed work in a process of its own.

A new process inherits no heap, threads or peak of memory from the work before it, and gives all
its device memory back. If the system kills it for lack of memory, its parent carries on.
"""

import contextlib
import multiprocessing
import os
import signal
import traceback
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

from mfcn_jax.errors import InputError

T = TypeVar("T")
_OUT_OF_MEMORY = ("resource_exhausted", "out of memory", "bad_alloc", "t allocate memory")

resources = contextlib.ExitStack()  # What a worker keeps open between calls, until it ends.


class WorkerError(RuntimeError):
    """The work raised an unexpected error, or its process crashed."""


def out_of_memory(error: Exception) -> bool:
    """XLA and PyTorch report a failed allocation only in the text of a `RuntimeError`."""
    return isinstance(error, MemoryError) or any(x in str(error).lower() for x in _OUT_OF_MEMORY)


class Worker:
    """A process that runs one module-level function at a time. Close it after use.

    `InputError` and `OSError` reach the caller as they are, and every kind of running out of
    memory reaches it as `MemoryError`.
    """

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, dict(environment or {})))
        self._process.start()
        self._busy = False
        theirs.close()

    def start(self, function: Callable[..., object], *arguments: object) -> None:
        """Begin a call, whose value `result` gives."""
        self._busy = True
        with contextlib.suppress(ConnectionError):  # `result` says how the process ended.
            self._pipe.send((function, arguments))

    def result(self, timeout: float | None = None) -> Any:
        """What the call returned. Raises `TimeoutError` after `timeout` seconds."""
        if not self._pipe.poll(None if timeout is None else max(0, timeout)):
            raise TimeoutError("out of time")
        try:
            value, error = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            if (status := self._process.exitcode) == -signal.SIGKILL:
                raise MemoryError("killed by the system") from None
            raise WorkerError(f"the process ended with status {status}") from None
        self._busy = False
        if error:
            raise error
        return value

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        """`function(*arguments)`, in the worker."""
        self.start(function, *arguments)
        return self.result()

    def close(self) -> None:
        """End the process: at once if it is in a call, and otherwise after it has cleaned up."""
        self._pipe.close()
        if self._busy:
            self._process.terminate()
        self._process.join(2 if self._busy else 20)
        self._process.kill()
        self._process.join()


def _serve(pipe: Connection, environment: dict[str, str]) -> None:
    os.environ |= environment
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C, and closes us.
    signal.signal(signal.SIGTERM, _leave)
    with contextlib.suppress(OSError):  # Have Linux kill this process, and not a bystander.
        Path("/proc/self/oom_score_adj").write_text("1000")
    with contextlib.suppress(EOFError, ConnectionError), resources:
        while True:
            function, arguments = pipe.recv()
            pipe.send(_attempt(function, arguments))


def _leave(number: int, frame: object) -> None:
    """Exit by an exception, so that a loader's own processes are ended too."""
    raise SystemExit(128 + number)


def _attempt(
    function: Callable[..., object], arguments: tuple[object, ...]
) -> tuple[object, Exception | None]:
    try:
        return function(*arguments), None
    except InputError as error:
        return None, error
    except Exception as error:
        if out_of_memory(error):
            return None, MemoryError(str(error))
        return None, error if isinstance(error, OSError) else WorkerError(traceback.format_exc())
