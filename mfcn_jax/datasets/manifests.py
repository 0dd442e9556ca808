"""Lists of samples: our CSV manifest, and those of IMDLBenCo, MVSS-Net and CAT-Net."""

import csv
import json
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from mfcn_jax.datasets.samples import Dataset, Excluded, Sample
from mfcn_jax.decoding.images import SUFFIXES
from mfcn_jax.decoding.masks import BLACK, GREEN, WHITE
from mfcn_jax.errors import InputError, unknown
from mfcn_jax.storage.output import FORMULA, write_csv

TRAITS = ("kind", "transform", "shape", "size", "post-processing", "set")
_RULES = {"white": WHITE, "black": BLACK, "green": GREEN}
_NO_MASK = {"", "none", "negative"}
_IMAGE = rf"\.(?:{'|'.join(suffix[1:] for suffix in sorted(SUFFIXES))})"
_NAMES_IMAGE = re.compile(rf"{_IMAGE}\b", re.IGNORECASE)
# Anchored on the suffix, so that paths may hold spaces.
_MVSS_LINE = re.compile(rf"(.+?{_IMAGE})\s+(.+?)\s+([01])", re.IGNORECASE)

Row = tuple[int, list[str]]  # A line number and its cells.


def read_manifest(path: str) -> Dataset:
    """The samples that a file lists. Their own files are not opened."""
    if path.lower().endswith(".json"):
        layout, header, rows = "IMDLBenCo list", ["image", "mask"], _json_rows(path)
    else:
        layout, header, rows = _table(path)
    locate = _locator(path, rows, header.index("image"), ours=layout == "manifest")
    samples: dict[str, Sample] = {}
    excluded, traits = [], [name for name in TRAITS if name in header]
    for line, cells in rows:
        row = dict(zip(header, cells, strict=False))
        if not row.get("image"):
            raise InputError(f"{path}, line {line}: no image is named")
        if not (_NAMES_IMAGE.search(row["image"]) or os.path.isfile(locate(row["image"]))):
            excluded.append(Excluded(path, f"line {line} names no image: {row['image']!r}"))
            continue
        if layout == "manifest" and any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line}: more cells than columns; quote names with commas"
            )
        rule = row.get("polarity") or "white"
        if rule not in _RULES:
            raise unknown(f"polarity on line {line} of {path}:", rule, _RULES)
        mask = None if row.get("mask", "").lower() in _NO_MASK else locate(row["mask"])
        tampered = row["label"] == "1" if row.get("label") in ("0", "1") else mask is not None
        known = {name: row[name] for name in traits if row.get(name)}
        image, mask = locate(row["image"]), mask if tampered else None
        sample = Sample(image, tampered, mask, _RULES[rule], row.get("group") or None, known)
        if (first := samples.setdefault(image, sample)) is not sample:
            if first.mask != mask:
                raise InputError(
                    f"{path}, line {line}: {row['image']} was listed with another mask"
                )
            excluded.append(Excluded(image, f"listed again on line {line}"))
    return Dataset(path, layout, list(samples.values()), excluded)


def write_manifest(path: Path, samples: Iterable[Sample]) -> None:
    """Write our manifest, with paths relative to it."""
    # The mask of an untouched photo outlines its objects, and here it would read as tampering.
    samples = [s if s.tampered else s._replace(mask=None) for s in samples]
    folder = os.path.realpath(path.parent)
    traits = [name for name in TRAITS if any(name in sample.traits for sample in samples)]
    polarity = {rule: name for name, rule in _RULES.items()}
    rows = (
        [
            *(name and os.path.relpath(name, folder) for name in (s.image, s.mask)),
            s.group,
            s.mask and polarity[s.rule],
            *(s.traits.get(name) for name in traits),
        ]
        for s in samples
    )
    write_csv(path, ["image", "mask", "group", "polarity", *traits], rows)


def _text(path: str) -> str:
    try:
        return Path(path).read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error


def _is_header(cells: Iterable[str]) -> bool:
    return {"image", "mask"} <= {cell.strip(" \"'").lower() for cell in cells}


def read_rows(path: str) -> list[Row]:
    """The rows that are not blank. The header, or else the first row, shows the separator."""
    lines = _text(path).split("\n")
    first = next((line for line in lines if _NAMES_IMAGE.search(line)), "")
    heads = (s for line in lines[:20] for s in ",;\t|" if _is_header(line.split(s)))
    separator = next(heads, None) or max(",;\t|", key=first.count)
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [_unescape(cell.strip()) for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}") from error
    return [row for row in rows if any(row[1])]


def _unescape(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and FORMULA.match(cell) else cell


def _table(path: str) -> tuple[str, list[str], list[Row]]:
    rows = read_rows(path)
    for index, (_, cells) in enumerate(rows):
        if _is_header(cells):
            header = [cell.lower() for cell in cells]
            if header.count("image") + header.count("mask") > 2:
                raise InputError(f"{path} has two columns named image or mask")
            return "manifest", header, [row for row in rows[index + 1 :] if row[1] != cells]
        if _NAMES_IMAGE.search(" ".join(cells)):
            break
    lines = [(n, line.strip()) for n, line in enumerate(_text(path).split("\n"), 1) if line.strip()]
    if lines and _MVSS_LINE.fullmatch(lines[0][1]):
        return "MVSS-Net list", ["image", "mask", "label"], [_mvss_row(path, *x) for x in lines]
    if rows and len(rows[0][1]) > 1 and _NAMES_IMAGE.search(rows[0][1][0]):
        return "CAT-Net list", ["image", "mask", "jpeg"], rows
    raise InputError(f"{path} is not a manifest: it needs a header with the columns image and mask")


def _mvss_row(path: str, number: int, line: str) -> Row:
    if match := _MVSS_LINE.fullmatch(line):
        return number, list(match.groups())
    raise InputError(f"{path}, line {number}: expected an image, a mask and a label of 0 or 1")


def _json_rows(path: str) -> list[Row]:
    try:
        entries = json.loads(_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(entries, list) or not all(
        isinstance(entry, list) and [type(cell) for cell in entry] == [str, str]
        for entry in entries
    ):
        raise InputError(f'{path} must hold a list of [image, mask], with "Negative" for no mask')
    return list(enumerate(entries, 1))


def _locator(path: str, rows: list[Row], column: int, ours: bool) -> Callable[[str], str]:
    """The function that makes a listed path absolute."""

    def under(base: str) -> Callable[[str], str]:
        return lambda name: os.path.normpath(os.path.join(base, name.replace("\\", "/")))

    beside = under(os.path.realpath(os.path.dirname(path)))
    if ours:
        return beside
    # Other tools' paths may be relative to the working directory instead.
    names = [cells[column] for _, cells in rows[:100]]
    return max(beside, under(os.getcwd()), key=lambda at: sum(os.path.exists(at(n)) for n in names))
