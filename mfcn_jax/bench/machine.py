"""What machine and code a timing was taken on, and how much memory it used."""

import contextlib
import datetime
import json
import os
import platform
import resource
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

from mfcn_jax.parallel import cores


def stamp() -> dict[str, str | None]:
    """The time in UTC, and the commit of this code if it came from Git."""
    now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    return {"time": now, "commit": _commit()}


def _commit() -> str | None:
    checkout = Path(__file__).parents[2]
    with contextlib.suppress(OSError, subprocess.CalledProcessError, ImportError, KeyError):
        if (checkout / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            done = subprocess.run(command, cwd=checkout, capture_output=True, check=True)
            return done.stdout.decode().strip()
        origin = metadata.distribution("mfcn-jax").read_text("direct_url.json")
        return json.loads(origin or "{}")["vcs_info"]["commit_id"]
    return None


def device_description() -> dict[str, Any]:
    """The devices and their host. JAX takes hold of the devices, so call this in a `Worker`."""
    import jax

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


def peak_host_memory() -> int:
    """The most bytes that this process has held."""
    # Linux's `ru_maxrss` starts from the parent's peak, and `VmHWM` does not.
    status = Path("/proc/self/status")
    if status.exists() and (peak := status.read_text().partition("VmHWM:")[2]):
        return 1024 * int(peak.split()[0])
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def peak_memory() -> int:
    """In bytes: of the first accelerator, or else of the process."""
    import jax

    statistics = jax.local_devices()[0].memory_stats()
    return statistics["peak_bytes_in_use"] if statistics else peak_host_memory()
