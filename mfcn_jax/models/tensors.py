"""Opening a safetensors file, whether it is local or at a URL."""

import contextlib
import tempfile
from collections.abc import Iterator

from safetensors import safe_open

from mfcn_jax.storage import paths


@contextlib.contextmanager
def local_copy(path: str) -> Iterator[str]:
    """`path` itself if it is local, and otherwise a temporary copy."""
    if not paths.is_url(path):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        paths.write_bytes(copy := paths.join(folder, "tensors"), paths.read_bytes(path))
        yield copy


@contextlib.contextmanager
def open_tensors(path: str) -> Iterator[safe_open]:
    """The open file, which reads NumPy arrays by name."""
    with local_copy(path) as local, safe_open(local, "numpy") as file:
        yield file
