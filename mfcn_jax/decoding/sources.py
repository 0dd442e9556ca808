"""The bytes behind a name, which is a local path, a URL or one feature of a TFDS record."""

import io
import os
from typing import BinaryIO

from mfcn_jax.decoding import tfds_records
from mfcn_jax.errors import InputError, Unreadable
from mfcn_jax.storage import paths

Path = str | os.PathLike[str]
FileLike = Path | bytes | BinaryIO


def name_of(source: object, kind: str = "image") -> str:
    """What an error message calls `source`."""
    return os.fsdecode(source) if isinstance(source, str | os.PathLike) else f"the {kind}"


def open_file(path: Path) -> BinaryIO:
    """A seekable file to read from. Raises `InputError` if there is none."""
    path = paths.checked(path)
    try:
        if tfds_records.is_record(path):
            return io.BytesIO(tfds_records.read(path))
        return paths.open_binary(path)
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist") from error
    except OSError as error:
        raise Unreadable(f"{path} cannot be read: {error.strerror or error}") from error


def file_bytes(source: FileLike) -> bytes:
    """All the bytes of a path or of an open file."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if isinstance(source, io.TextIOBase):
        raise InputError("a file of an image must be opened in binary mode, 'rb'")
    try:
        if isinstance(source, str | os.PathLike):
            with open_file(source) as file:
                return file.read()
        if getattr(source, "seekable", bool)():
            source.seek(0)
        return source.read()
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise Unreadable(f"{name_of(source)} cannot be read: {error}") from error


def stamp(path: str) -> str:
    """Text that changes when the file does, at the cost of one `stat`. Empty if it is missing."""
    try:
        if tfds_records.is_record(path):
            path = tfds_records.shard_of(path)
        if paths.is_url(path):
            return "{0.size} {0.version}".format(paths.stat(path))
        # The time of the last status change catches a copy that kept the size and the date.
        status = os.stat(path)
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    except (OSError, ValueError):
        return ""
