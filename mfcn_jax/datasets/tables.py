"""The rows of a list, whichever tool or spreadsheet wrote it."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mfcn_jax.decoding.images import SUFFIXES
from mfcn_jax.decoding.sources import file_bytes
from mfcn_jax.decoding.tfds_records import SUFFIX as RECORD
from mfcn_jax.errors import InputError
from mfcn_jax.storage.output import FORMULA

MANIFEST_LAYOUT = "manifest"
_IMAGE = rf"\.(?:{'|'.join(suffix[1:] for suffix in sorted({*SUFFIXES, RECORD}))})"
NAMES_IMAGE = re.compile(rf"{_IMAGE}\b", re.IGNORECASE)
# Anchored on the suffixes, so that paths may hold spaces.
_SPACED = re.compile(
    rf"""["']?(.+?{_IMAGE})["']?\s+["']?([^,;|].*?{_IMAGE}|[^\s,;|"']+)["']?(?:\s+(\S+))?""",
    re.IGNORECASE,
)
_COLUMN_WORD = re.compile(r"\w*(ima?g|mask|file|path|gt|label)\w*$", re.IGNORECASE)
_MASK_WORD = re.compile(r"(?<![a-z])(gt|masks?|groundtruth)(?![a-z])", re.IGNORECASE)
_SEPARATORS = ",;\t|"
_LONGEST_LINE = 16_384  # Two paths of the greatest length, and more.

Row = tuple[int, list[str]]  # A line number and its cells.


class Table(NamedTuple):
    layout: str
    header: list[str]
    rows: Iterator[Row]


def read_table(path: str) -> Table:
    """Our manifest, or the list of IMDLBenCo, MVSS-Net, PSCC-Net, CAT-Net or TruFor."""
    text = _text(path)
    if path.lower().endswith(".json"):
        return Table("IMDLBenCo list", ["image", "mask"], _json_rows(path, text))
    lines = io.StringIO(text, newline="").readlines()
    separator = _separator(lines)
    rows = _rows(lines, separator)
    above: list[str] = []
    for _, cells in rows:
        if _is_header(cells):
            header = [cell.strip("'").lower() for cell in cells]
            if header.count("image") + header.count("mask") > 2:
                raise InputError(f"{path} has two columns named image or mask")
            return Table(MANIFEST_LAYOUT, header, (row for row in rows if row[1] != cells))
        if NAMES_IMAGE.search(" ".join(cells)):
            break
        above = cells
    if sum(bool(_COLUMN_WORD.match(cell)) for cell in above) > 1 or "image" in above:
        raise InputError(f"{path} needs the columns image and mask, not {', '.join(above)[:200]}")
    # Without a header, most of the first lines decide: one odd line must not.
    first = _first_entries(lines)
    split = [cells for _, cells in _rows(first, separator)]
    separated = sum(len(c) > 1 and len(NAMES_IMAGE.findall(c[0])) == 1 for c in split)
    spaced = [cells for line in first if len(cells := _words(line)) > 1]
    by_spaces = len(spaced) > separated or (0 < len(spaced) == separated and separator != "\t")
    if _masks_come_first(spaced if by_spaces else split):
        raise InputError(f"{path} seems to name each mask before its image; add a header to say so")
    if by_spaces:
        layout = "MVSS-Net list" if len(spaced[0]) > 2 else "PSCC-Net list"
        numbered = ((n, _words(line)) for n, line in enumerate(lines, 1) if not line.isspace())
        return Table(layout, ["image", "mask", "label"], numbered)
    if separated:
        third = [cells[2] for cells in split if len(cells) > 2 and cells[2]]
        labelled = bool(third) and not NAMES_IMAGE.search(third[0])
        layout = "MVSS-Net list" if labelled else "CAT-Net list" if third else "TruFor list"
        return Table(layout, ["image", "mask", "label"][: 2 + labelled], _rows(lines, separator))
    alone = "; its lines name images, but no masks" if first else ""
    raise InputError(
        f"{path} is not a manifest: it needs a header with the columns image and mask{alone}"
    )


def read_rows(path: str) -> list[list[str]]:
    """The cells of each row that is not blank."""
    lines = io.StringIO(_text(path), newline="").readlines()
    return [cells for _, cells in _rows(lines, _separator(lines))]


def not_utf8(path: str) -> InputError:
    return InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8")


def _text(path: str) -> str:
    # File names are bytes, and those that are not UTF-8 come through unchanged.
    text = file_bytes(path).decode("utf-8-sig", "surrogateescape")
    if "\0" in text[:1000]:
        raise not_utf8(path)
    return text


def _is_header(cells: Iterable[str]) -> bool:
    return {"image", "mask"} <= {cell.strip().strip("\"'").strip().lower() for cell in cells}


def _masks_come_first(rows: list[list[str]]) -> bool:
    pairs = [
        cells[:2] for cells in rows if len(cells) > 1 and all(map(NAMES_IMAGE.search, cells[:2]))
    ]
    return bool(pairs) and all(_MASK_WORD.search(a) and not _MASK_WORD.search(b) for a, b in pairs)


def _first_entries(lines: list[str]) -> list[str]:
    return list(itertools.islice(filter(NAMES_IMAGE.search, lines), 25))


def _separator(lines: list[str]) -> str:
    """The header shows it, or else what most often follows the name of an image."""
    for line, separator in itertools.product(lines[:50], _SEPARATORS):
        if _is_header(line.split(separator)):
            return separator
    after = re.findall(rf"""(?i){_IMAGE}["' ]*([{_SEPARATORS}])""", "".join(_first_entries(lines)))
    return max(_SEPARATORS, key=after.count)


def _rows(lines: list[str], separator: str) -> Iterator[Row]:
    """The rows that are not blank. A quote that is never closed empties its own line only."""
    done = 0
    while done < len(lines):
        start, rest = done, map(lines.__getitem__, range(done, len(lines)))
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                done = start + reader.line_num
                if any(cells := _cleaned(cells)):
                    yield done, cells
        except csv.Error:
            line, done = lines[done][:_LONGEST_LINE].rstrip("\r\n"), done + 1
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            yield done, _cleaned(cells) if line.count('"') % 2 == 0 else []


def _cleaned(cells: list[str]) -> list[str]:
    """Without spaces around them, or the apostrophe that keeps a cell from being a formula."""
    return [c[1:] if c[:1] == "'" and FORMULA.match(c) else c for c in map(str.strip, cells)]


def _words(line: str) -> list[str]:
    """The image, mask and label of a line that spaces separate, or else the whole line."""
    line = line.strip()
    words = line.split()
    simple = len(words) == 2 or (len(words) == 3 and words[2].isdecimal())
    if simple and NAMES_IMAGE.search(words[0][-5:]) and words[0][-1].isalnum():
        return words if words[1][0] not in _SEPARATORS else [line]
    match = _SPACED.fullmatch(line) if len(line) < _LONGEST_LINE else None
    return [word for word in match.groups() if word] if match else [line]


def _json_rows(path: str, text: str) -> Iterator[Row]:
    try:
        entries = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(entries, list) or not any(map(_is_pair, entries)):
        raise InputError(f'{path} must hold a list of [image, mask], with "Negative" for no mask')
    return (
        (number, [entry[0].strip(), (entry[1] or "").strip()] if _is_pair(entry) else [repr(entry)])
        for number, entry in enumerate(entries, 1)
    )


def _is_pair(entry: object) -> bool:
    if not isinstance(entry, list) or len(entry) != 2:
        return False
    return isinstance(entry[0], str) and (entry[1] is None or isinstance(entry[1], str))
