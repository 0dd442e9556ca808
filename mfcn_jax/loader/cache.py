"""Where prepared data lie, and how a folder of them is built once by one process."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from mfcn_jax.decoding.tfds_records import data_dir
from mfcn_jax.loader.seals import SEAL, is_intact, seal
from mfcn_jax.storage import paths
from mfcn_jax.storage.lock import hold
from mfcn_jax.terminal import notice

_LOCAL = "~/tensorflow_datasets"


def default_root() -> Path:
    """`TFDS_DATA_DIR`, unless that is a URL: a memory map needs a local file."""
    root = data_dir()
    if paths.is_url(root):
        notice(f"TFDS_DATA_DIR is a URL, so prepared data go to {_LOCAL}")
        root = _LOCAL
    return Path(os.path.abspath(os.path.expanduser(root)))


def ensure(
    folder: Path, build: Callable[[], None], serves: Callable[[], bool] = lambda: True
) -> None:
    """Have `build` make `folder`, unless it is intact and `serves`. Safe to call concurrently.

    A folder that is ready is only read. If building fails, nothing of it is left.
    """
    if is_intact(folder) and serves():
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with hold(folder.with_name(f"{folder.name}.lock"), f"preparing {folder}", wait=True):
        if (intact := is_intact(folder)) and serves():
            return
        if not intact and (folder / SEAL).exists():
            notice(f"{folder} is damaged, and is made again")
        shutil.rmtree(folder, ignore_errors=True)
        try:
            build()
            seal(folder)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
