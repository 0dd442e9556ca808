"""Several processes in one run, on one machine or many, through `jax.distributed`."""

import contextlib
import os
from collections.abc import Iterator

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.experimental.compilation_cache import compilation_cache

from mfcn_jax.errors import InputError
from mfcn_jax.training import slurm


def join(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Connect to the other processes: as given, or as Slurm or Cloud TPU describe them."""
    if (coordinator, processes, process_id).count(None) not in (0, 3):
        raise InputError("--coordinator, --processes and --process-id go together")
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            local_device_ids=slurm.own_devices(os.environ),
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator,  # Otherwise it listens on every interface.
        )
    except ValueError as error:
        raise InputError(f"the machines cannot be joined: {error}") from error


@contextlib.contextmanager
def compiling_together() -> Iterator[None]:
    """With several processes, go without the compilation cache for a while.

    Only the first process writes that cache. On a resume it would load the step from there, while
    the others compile it and wait for ever for its share of the GPUs' autotuning.
    """
    if jax.process_count() == 1:
        yield
        return

    def switch(enabled: bool) -> None:
        jax.config.update("jax_enable_compilation_cache", enabled)
        compilation_cache.reset_cache()  # JAX remembers its first look at the setting.

    before = jax.config.values["jax_enable_compilation_cache"]
    switch(False)
    try:
        yield
    finally:
        switch(before)


def is_leader() -> bool:
    """Whether this is the one process that writes."""
    return jax.process_index() == 0


def wait_for_all(name: str) -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(name)


def sum_over_processes(array: np.ndarray) -> np.ndarray:
    if jax.process_count() == 1:
        return array
    return np.asarray(multihost_utils.process_allgather(array)).sum(0)
