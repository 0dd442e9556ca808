"""Writing results: whole files or none, and never over an input."""

import collections
import contextlib
import csv
import hashlib
import io
import json
import os
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mfcn_jax.errors import InputError
from mfcn_jax.storage.paths import stem

MARKER = ".mfcn-output"  # A folder that holds this file is ours, and is never taken as input.
RESULTS = "results.json"
FORMULA = re.compile(r"'*[=+\-@\t\r]")  # With any apostrophes, so that one can be taken off again.


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path that becomes `path` if the block ends well, and goes if it does not."""
    scratch = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        yield scratch
        scratch.replace(path)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}") from error
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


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


def sha256(path: str | Path) -> str:
    """The digest by which a result names a file."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def refuse_foreign(folder: Path, ours: str, *names: str) -> None:
    """Refuse to overwrite `names`, unless `ours` is there to show that this command wrote them."""
    for name in () if (folder / ours).exists() else names:
        if (folder / name).exists():
            raise InputError(f"{folder / name} is not this command's; choose another output folder")


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def write_png(path: Path, array: np.ndarray) -> None:
    """Write uint8 values as they are, or bool as 0 and 255."""
    image = Image.fromarray(array * np.uint8(255) if array.dtype == bool else array)
    with replacing(path) as scratch:
        image.save(scratch, "PNG", compress_level=1)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write a table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(header)
    for row in rows:
        writer.writerow(f"'{c}" if isinstance(c, str) and FORMULA.match(c) else c for c in row)
    write_text(path, text.getvalue())


def short_names(paths: Sequence[str]) -> list[str]:
    """A label for each path: its last part, or all of it where that would be ambiguous."""
    if len(set(paths)) < len(paths):
        raise InputError(f"a path is given twice among {', '.join(paths)}")
    lasts = [os.path.basename(os.path.abspath(path)) for path in paths]
    return [
        last if lasts.count(last) == 1 else path for last, path in zip(lasts, paths, strict=True)
    ]


def unique_stems(paths: Sequence[str]) -> list[str]:
    """A different output name for each of these different paths: its stem, where that will do.

    Files that share a stem are named by their whole path below the folder they have in common.
    """
    sharing = collections.defaultdict(list)
    for path in paths:
        sharing[stem(path).casefold()].append(path)
    names, taken = {}, set(sharing)
    for group in sharing.values():
        if len(group) == 1:
            names[group[0]] = stem(group[0])
            continue
        common = os.path.commonpath(group)
        for path in sorted(group):
            name = os.path.relpath(path, common).replace(os.sep, "__")[-200:].lstrip(".")
            while name.casefold() in taken:
                name += "_"
            taken.add(name.casefold())
            names[path] = name
    return [names[path] for path in paths]
