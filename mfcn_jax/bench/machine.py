"""What this machine is, and how much of its memory the process has used."""

import os
import platform
import resource
import sys
from pathlib import Path
from typing import Any

import jax

from mfcn_jax.parallel import cores


def device_description() -> dict[str, Any]:
    device = jax.devices()[0]
    name = device.device_kind
    if device.platform == "cpu":
        lines = path.read_text().splitlines() if (path := Path("/proc/cpuinfo")).exists() else []
        name = next(
            (x.partition(":")[2].strip() for x in lines if "model name" in x), platform.machine()
        )
    return {
        "platform": device.platform,
        "name": name,
        "count": jax.device_count(),
        "threads": cores(),
        "system": platform.platform(),
        "host_memory_bytes": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
    }


def peak_memory() -> int:
    """In bytes: of the first accelerator, or else of the process."""
    if statistics := jax.local_devices()[0].memory_stats():
        return statistics["peak_bytes_in_use"]
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
