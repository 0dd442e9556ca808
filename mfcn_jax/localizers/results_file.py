"""What `locate` records in its folder, and reading that back."""

import io
import json
from collections.abc import Mapping
from typing import NamedTuple, NotRequired, TypedDict, cast

import numpy as np
from jaxtyping import UInt8
from PIL import Image, PngImagePlugin

from mfcn_jax.decoding.formats import open_image
from mfcn_jax.errors import check_format
from mfcn_jax.evaluation.verdict import Verdict
from mfcn_jax.storage import paths
from mfcn_jax.storage.folder import notes_of
from mfcn_jax.storage.output import RESULTS

COMMAND, FORMAT = "locate", 1
RULE = "verdict_rule"  # A key of the results, and of the notes. An entry's note has its path.
_TAG = "mfcn photo SHA-256"


class Entry(TypedDict):
    """One checked photo. Version 0.1.0 did not write the keys that are not required."""

    path: str
    sha256: str
    height: int
    width: int
    verdict: str
    score: float
    spliced_share: float
    map: str
    mask: str
    name: NotRequired[str]
    map_sha256: NotRequired[str]
    frame: NotRequired[int]
    frames: NotRequired[int]
    box: NotRequired[list[int]]
    made_by: NotRequired[str]


class Recorded(NamedTuple):
    """The entries by their photo's path, the verdict rule, and all of `results.json`."""

    entries: dict[str, Entry]
    verdict: Verdict
    results: dict


def read_recorded(folder: str, notes: Mapping[str, dict] | None = None) -> Recorded:
    """What `results.json` lists, and what the notes say that a killed job has finished since.

    Another tool's folder has no entries.
    """
    path = paths.join(folder, RESULTS)
    try:
        results = json.loads(paths.read_bytes(path))
        number, listed, rule = int(results["format"]), results["images"], results[RULE]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        number, listed, rule, results = FORMAT, [], {}, {}
    check_format(path, number, FORMAT)
    notes = notes_of(folder, COMMAND) if notes is None else notes
    noted = [note for key, note in notes.items() if paths.is_absolute(key)]
    # A map belongs to the photo that was last written under its name.
    latest = {entry["map"]: entry for entry in (*listed, *noted)}
    entries = {entry["path"]: cast(Entry, entry) for entry in latest.values()}
    return Recorded(entries, Verdict(**notes.get(RULE, rule)), results)


def encode_map(levels: UInt8[np.ndarray, "h w"], photo_sha256: str) -> bytes:
    """A PNG file that names its photo, so that the tie survives a copy without `results.json`."""
    (text := PngImagePlugin.PngInfo()).add_text(_TAG, photo_sha256)
    Image.fromarray(levels).save(file := io.BytesIO(), "PNG", compress_level=1, pnginfo=text)
    return file.getvalue()


def photo_of_map(path: str) -> str | None:
    """The SHA-256 of the photo that `encode_map` was given. None for any other file."""
    if not path.lower().endswith(".png"):
        return None
    with open_image(path) as image:
        return image.info.get(_TAG)
