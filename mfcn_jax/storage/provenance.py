"""What a result was made with, so that it can be checked and repeated."""

import platform
from importlib import metadata

from mfcn_jax import __version__


def versions(*others: str) -> dict[str, str]:
    found = {name: metadata.version(name) for name in ("jax", "flax", "numpy", "pillow", *others)}
    return {"mfcn-jax": __version__, "python": platform.python_version(), **found}
