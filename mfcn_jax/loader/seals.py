"""Telling a whole cache folder from an unfinished or a damaged one."""

import json
import zlib
from pathlib import Path

from mfcn_jax.storage.output import write_json

SEAL = "seal.json"
_BLOCK = 4 << 20
_SPOT_CHECKS = 32  # Blocks, which take about 0.05 s.


def _checksum(file: Path, block: int) -> int:
    with file.open("rb") as content:
        content.seek(block * _BLOCK)
        return zlib.crc32(content.read(_BLOCK))


def seal(folder: Path) -> None:
    """Record the size, the date and the checksums of every file in `folder`, as its last step."""
    files = {}
    for file in sorted(path for path in folder.iterdir() if path.name != SEAL):
        status = file.stat()
        checksums = [_checksum(file, block) for block in range(-(-status.st_size // _BLOCK))]
        files[file.name] = status.st_size, status.st_mtime_ns, checksums
    write_json(folder / SEAL, files)


def is_intact(folder: Path) -> bool:
    """Whether `folder` is as it was sealed. This needs no write access.

    A file that was written to or copied since is read whole. Of a large one that was not, blocks
    from all over it are checked.
    """
    try:
        for name, (size, written, checksums) in json.loads((folder / SEAL).read_bytes()).items():
            status = (file := folder / name).stat()
            stride = len(checksums) // _SPOT_CHECKS + 1 if status.st_mtime_ns == written else 1
            blocks = range(0, len(checksums), stride)
            if status.st_size != size or any(_checksum(file, b) != checksums[b] for b in blocks):
                return False
    except (OSError, ValueError):
        return False
    return True
