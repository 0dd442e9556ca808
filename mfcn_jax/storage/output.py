"""The contents and names of the files that we write. `folder.claim` decides where they may go."""

import collections
import contextlib
import csv
import hashlib
import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from PIL import Image

from mfcn_jax.errors import InputError
from mfcn_jax.storage import paths
from mfcn_jax.storage.paths import PathLike, stem

MARKER = ".mfcn-output"  # A search for photos passes over a folder that holds this file.
RESULTS = "results.json"
# Text that a spreadsheet would run. Apostrophes before it count, so that reading can remove one.
FORMULA = re.compile(r"'*[=+\-@\t\r]")


def sha256(path: PathLike) -> str:
    """The digest by which a result names a file."""
    with paths.open_binary(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


@contextlib.contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Turn a failure to write, such as a full disk, into one line that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}") from error


def write_bytes(path: PathLike, content: bytes) -> None:
    """Write or replace a file, whole or not at all."""
    with writing(path):
        paths.write_bytes(path, content)


def encode_text(text: str) -> bytes:
    """Valid UTF-8 for people to read. Bytes of a file name that are not UTF-8 show as escapes."""
    return text.encode(errors="backslashreplace")


def encode_json(value: object) -> bytes:
    return (json.dumps(value, indent=2, allow_nan=False) + "\n").encode()


def encode_png(array: np.ndarray) -> bytes:
    """uint8 values as they are, or bool as 0 and 255."""
    image = Image.fromarray(array * np.uint8(255) if array.dtype == bool else array)
    image.save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def encode_csv(header: Sequence[str], rows: Iterable[Iterable[object]]) -> bytes:
    """A table in UTF-8. A file name that is not UTF-8 keeps its own bytes, so it can be opened.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(header)
    for row in rows:
        writer.writerow(f"'{c}" if isinstance(c, str) and FORMULA.match(c) else c for c in row)
    return text.getvalue().encode(errors="surrogateescape")


def write_text(path: PathLike, text: str) -> None:
    write_bytes(path, encode_text(text))


def write_json(path: PathLike, value: object) -> None:
    write_bytes(path, encode_json(value))


def write_png(path: PathLike, array: np.ndarray) -> None:
    write_bytes(path, encode_png(array))


def write_csv(path: PathLike, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    write_bytes(path, encode_csv(header, rows))


def short_names(files: Sequence[str]) -> list[str]:
    """A label for each path: its last part, or all of it where that would be ambiguous."""
    if len(set(files)) < len(files):
        raise InputError(f"a path is given twice among {', '.join(files)}")
    lasts = [paths.name(paths.absolute(path)) for path in files]
    return [
        last if lasts.count(last) == 1 else path for last, path in zip(lasts, files, strict=True)
    ]


def unique_stems(files: Sequence[str]) -> list[str]:
    """A different output name for each of these different paths: its stem, where that will do.

    Files that share a stem are named by their whole path below the folder they have in common.
    """
    sharing = collections.defaultdict(list)
    for path in files:
        sharing[stem(path).casefold()].append(path)
    names, taken = {}, set(sharing)
    for group in sharing.values():
        if len(group) == 1:
            names[group[0]] = stem(group[0])
            continue
        common = paths.common(group)
        for path in sorted(group):
            below = paths.relative(path, common) if common else path.replace(":/", "")
            name = below.replace(os.sep, "__")[-200:].lstrip(".")
            while name.casefold() in taken:
                name += "_"
            taken.add(name.casefold())
            names[path] = name
    return [names[path] for path in files]
