"""Settings of the whole process, which make programs start and run faster."""

import ctypes
import functools
import importlib.util
import os
import platform
from pathlib import Path

import jax

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_MAX = -1, -2, -4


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

    The commands call this, and the library never does. To use the kept memory, programs must run on
    the main thread, which JAX settles when it first computes anything: call this before that.
    """
    plugins = any(importlib.util.find_spec(name) for name in ("jax_plugins", "libtpu"))
    if not plugins or os.environ.get("JAX_PLATFORMS") == "cpu":
        keep_freed_memory()
        jax.config.update("jax_cpu_enable_async_dispatch", False)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(home / "mfcn-jax" / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
