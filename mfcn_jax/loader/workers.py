"""Processes that write examples into shared batches.

They are started afresh. Those of `multiprocessing`, and so Grain's, would
import the user's script again, or be forked from a process that runs JAX.
"""

import contextlib
import os
import socket
import subprocess
import sys
import traceback
from multiprocessing.connection import Connection

from mfcn_jax.errors import InputError
from mfcn_jax.loader.buffers import Buffers, Layout
from mfcn_jax.loader.stream import Stream

# A worker computes on one core, and must leave the accelerators alone.
_ENVIRONMENT = {"JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
# glibc would return each decoded image's memory to the system, and fault it in again for the next.
_ENVIRONMENT |= {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(128 << 20)}
# Schedulers signal every process of a job, and batches must keep coming until the checkpoint.
_START = """
import signal, sys
for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
    signal.signal(number, signal.SIG_IGN)
sys.path[:] = sys.argv[3:]
from mfcn_jax.loader.workers import serve
serve(int(sys.argv[1]), int(sys.argv[2]))
"""


class Worker:
    """One process. It ends with its connection, so it cannot outlive a parent that is killed."""

    def __init__(self, file: int) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), str(file), *sys.path],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=(theirs.fileno(), file),
                env=os.environ | _ENVIRONMENT,
                start_new_session=True,
            )
        self._connection = Connection(ours.detach())

    def ask(self, request: bytes) -> None:
        """Send the stream and the layout, or after those a job, and wait until it is done."""
        try:
            self._connection.send_bytes(request)
            failure = self._connection.recv()
        except (EOFError, OSError):
            status = self._process.wait()
            raise InputError(
                f"a loader process ended with status {status}; if memory ran out, use fewer workers"
            ) from None
        if failure is not None:
            raise failure

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self._process.wait()
        self._connection.close()


def serve(connection_file: int, shared: int) -> None:
    """A worker's life: take a stream, then fill (slot, first example, rows) until told no more."""
    with Connection(connection_file) as connection, contextlib.suppress(EOFError, ConnectionError):
        stream: Stream
        layout: Layout
        stream, layout = connection.recv()
        write, buffers = stream.writer(), Buffers(shared, layout)
        connection.send(None)
        while True:
            slot, first, rows = connection.recv()
            try:
                write(first, buffers.batch(slot), rows)
            except InputError as error:
                connection.send(error)
            except Exception:
                connection.send(RuntimeError(f"in a loader process: {traceback.format_exc()}"))
            else:
                connection.send(None)
