"""Several hosts in one run, through `jax.distributed`."""

import contextlib
import signal
import threading
from collections.abc import Iterator

import jax
import numpy as np
from jax.experimental import multihost_utils

from mfcn_jax.errors import InputError


def join(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Connect to the other hosts: as given, or as Slurm or Cloud TPU describe them."""
    if (coordinator, processes, process_id).count(None) not in (0, 3):
        raise InputError("--coordinator, --processes and --process-id go together")
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator,  # Otherwise it listens on every interface.
        )
    except ValueError as error:
        raise InputError(f"the hosts cannot be joined: {error}") from error


def is_leader() -> bool:
    """Whether this is the one host that writes."""
    return jax.process_index() == 0


def wait_for_all(name: str) -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(name)


def sum_over_hosts(array: np.ndarray) -> np.ndarray:
    if jax.process_count() == 1:
        return array
    return np.asarray(multihost_utils.process_allgather(array)).sum(0)


@contextlib.contextmanager
def stop_signals() -> Iterator[list[int]]:
    """A list that receives the first SIGTERM or Ctrl-C. A second Ctrl-C interrupts at once."""
    received: list[int] = []

    def receive(number: int, _: object) -> None:
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)

    in_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if in_main else ()
    previous = {number: signal.signal(number, receive) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
