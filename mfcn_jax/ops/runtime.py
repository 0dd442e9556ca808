"""How programs are compiled, and how the process is set up to run them."""

import ctypes
import functools
import importlib.util
import os
import platform
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

CPU_OPTIONS = {
    # Eigen's products and convolutions beat YNNPACK's at our shapes; its sums do not.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE",
    "xla_cpu_prefer_vector_width": 512,
}
# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_MAX = -1, -2, -4


def jit(function: Callable[..., Any], **arguments: Any) -> Any:
    """`jax.jit` with the tuned compiler options."""
    options = CPU_OPTIONS if jax.default_backend() == "cpu" else None
    return jax.jit(function, compiler_options=options, **arguments)


def device_mesh(devices: Sequence[Any]) -> jax.sharding.Mesh:
    """One axis, over which batches are split."""
    return jax.sharding.Mesh(np.array(devices), ("batch",))


def split_over(mesh: jax.sharding.Mesh, batch: Any) -> Any:
    """This host's NumPy arrays as its part of a batch on the mesh. JAX arrays stay as they are."""
    sharding = jax.NamedSharding(mesh, jax.P("batch"))

    def place(x: Any) -> jax.Array:
        if sharding.is_fully_addressable or isinstance(x, jax.Array):
            return jax.device_put(x, sharding)
        return jax.make_array_from_process_local_data(sharding, x)

    # A program whose input is still being copied would run on another thread: see `tune_process`.
    return jax.block_until_ready(jax.tree.map(place, batch))


@functools.cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks instead of returning them to the system.

    On CPU, XLA allocates its scratch memory anew for every call, and faulting those pages in
    takes a third of a train step. Only the main thread's arena can keep blocks that large.
    """
    if libc := _glibc():
        # A pad as large as a thread's heap keeps those heaps too.
        settings = {_M_TOP_PAD: 64 << 20, _M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: -1}
        for parameter, value in settings.items():
            libc.mallopt(parameter, value)


def release_freed_memory() -> None:
    """Return what `keep_freed_memory` holds, so that holes in the heap do not add up."""
    if libc := _glibc():
        libc.malloc_trim(0)


@functools.cache
def tune_process() -> None:
    """Keep compiled programs on disk and, without an accelerator, keep freed memory for reuse.

    The commands, `train` and `Localizer.load` call this. To use the kept memory, programs must run
    on the main thread, which JAX settles when it first computes anything: a program that does so
    before those should call this first.
    """
    plugins = any(importlib.util.find_spec(name) for name in ("jax_plugins", "libtpu"))
    if not plugins or os.environ.get("JAX_PLATFORMS") == "cpu":
        keep_freed_memory()
        jax.config.update("jax_cpu_enable_async_dispatch", False)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(home / "mfcn-jax" / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
