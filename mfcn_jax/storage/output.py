"""Writing results: whole files or none, and never over an input."""

import collections
import contextlib
import csv
import hashlib
import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from mfcn_jax.errors import InputError
from mfcn_jax.storage import paths
from mfcn_jax.storage.paths import PathLike, stem

MARKER = ".mfcn-output"  # A folder that holds this file is ours, and is never taken as input.
RESULTS = "results.json"
FORMULA = re.compile(r"'*[=+\-@\t\r]")  # With any apostrophes, so that one can be taken off again.


def output_folder(path: Path, inputs: Iterable[str] = ()) -> Path:
    """Make a folder for images that we write, unless that could overwrite somebody's files."""
    inside = os.path.join(os.path.realpath(path), "")
    if clash := next((name for name in inputs if os.path.realpath(name).startswith(inside)), None):
        raise InputError(f"{clash} is an input and lies in {path}; choose another output folder")
    if path.is_dir() and not (path / MARKER).exists() and any(path.iterdir()):
        raise InputError(
            f"{path} holds files that mfcn did not write; choose another output folder"
        )
    path.mkdir(parents=True, exist_ok=True)
    (path / MARKER).touch()
    return path


def sha256(path: PathLike) -> str:
    """The digest by which a result names a file."""
    with paths.open_binary(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[arg-type]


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
