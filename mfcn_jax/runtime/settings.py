"""Making our programs independent of JAX's global settings and of forks."""

import contextlib
import os
from collections.abc import Iterator

import jax

_user: int | None = None  # The process that first used JAX through us.


@contextlib.contextmanager
def standard_jax() -> Iterator[None]:
    """JAX's defaults for types, ranks, transfers and random keys, in this block and thread only."""
    refuse_fork()
    with (
        jax.enable_x64(False),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.transfer_guard("allow"),
        jax.threefry_partitionable(True),
        jax.default_prng_impl("threefry2x32"),
    ):
        yield


def refuse_fork() -> None:
    """Raise in a process that was forked from one that used JAX, where a call would never end."""
    global _user
    _user = _user or os.getpid()
    if _user != os.getpid():
        raise RuntimeError(
            "this process was forked after a network was loaded, and JAX's threads do not survive "
            'a fork: start workers with "spawn", or load the network only in the workers'
        )
