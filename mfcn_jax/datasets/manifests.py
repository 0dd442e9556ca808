"""From the rows of a list to samples, and from samples to our manifest."""

import functools
import itertools
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping

from mfcn_jax.datasets.polarity import with_known_rules
from mfcn_jax.datasets.samples import Dataset, Excluded, Sample, first_few
from mfcn_jax.datasets.tables import MANIFEST_LAYOUT, NAMES_IMAGE, Row, not_utf8, read_table
from mfcn_jax.decoding.masks import POLARITIES, WHITE, read_mask
from mfcn_jax.decoding.sources import file_bytes, stamp
from mfcn_jax.errors import InputError, unknown
from mfcn_jax.storage import output, paths

TRAITS = ("kind", "transform", "shape", "size", "post-processing", "set")
_COLUMNS = ("image", "mask", "label", "group", "polarity")
_NO_MASK = {"", "none", "negative", "null", "nan", "na", "n/a", "#n/a", "-"}
_AUTHENTIC = {"false", "no", "n", "authentic", "au", "real", "pristine", "original", "negative"}
_TAMPERED = {"true", "yes", "y", "tampered", "tp", "fake", "forged", "spliced", "positive"}
_NUMBER = re.compile(r"(\d+)(?:[.,]0*)?")
_UNDECODED = re.compile("[\udc80-\udcff]")
_FAKES = re.compile(r"(?!.*(real|auth))[\w-]+_fake")
_DSO_FOLDERS = "DSO-1", "DSO-1-Fake-Images-Masks"


def read_manifest(path: str) -> Dataset:
    """The samples that a file lists. A row that cannot be used is left out, with its line."""
    layout, header, rows = read_table(path)
    first = list(itertools.islice(rows, 100))
    reader = _RowReader(path, header, first, ours=layout == MANIFEST_LAYOUT)
    samples: dict[str, Sample] = {}
    excluded, disputed = [], {}
    for line, cells in itertools.chain(first, rows):
        try:
            sample = reader.sample(line, cells)
        except _OddRow as error:
            excluded.append(Excluded(path, f"line {line}: {error}"))
            continue
        if (earlier := samples.setdefault(sample.image, sample)) is sample:
            continue
        if earlier[:4] == sample[:4]:
            excluded.append(Excluded(sample.image, f"listed again on line {line}"))
        else:  # Either mask may be the true one, or each a part of it.
            disputed[sample.image] = f"line {line}: it was listed before with another mask"
    reader.check_encoding()
    for image, reason in disputed.items():
        excluded.append(Excluded(samples.pop(image).image, reason))
    kept = with_known_rules(list(samples.values()), reader.stated)
    return Dataset(path, layout, kept, excluded, reader.notes())


class _OddRow(InputError):
    """What is wrong with one row."""


class _RowReader:
    """Makes a sample of each row, and keeps what the user should hear about the list."""

    def __init__(self, path: str, header: list[str], first: list[Row], ours: bool) -> None:
        self._path, self._header, self._ours = path, header, ours
        # A column that is absent reads the empty cell that is added to each row.
        self._columns = [header.index(name) if name in header else -1 for name in _COLUMNS]
        self._traits = {name: header.index(name) for name in TRAITS if name in header}
        self._shared: dict[tuple[str, ...], Mapping[str, str]] = {}
        names = [cells[self._columns[0]] for _, cells in first if len(cells) > self._columns[0]]
        self._image_at, self._mask_at = _locators(path, names, ours)
        # TruFor's VIPP_fake.txt has forgeries without a mask.
        stem = paths.stem(path)
        self._all_tampered = "label" not in header and not ours and bool(_FAKES.fullmatch(stem))
        self._groups: dict[str, str] = {}
        self._conflicts: list[str] = []
        self._undecoded: list[str] = []
        self.stated: set[str] = set()  # The images whose row says that white is tampered.

    def sample(self, line: int, cells: list[str]) -> Sample:
        width = len(self._header)
        if not cells:
            raise _OddRow("a quote is never closed")
        if self._ours and any(cells[width:]):
            raise _OddRow("more cells than columns; quote names that hold the separator")
        if len(cells) < 2 and not self._ours:
            raise _OddRow(f"expected an image and its mask, not {cells[0][:200]!r}")
        cells = cells[:width] + [""] * (1 + max(width - len(cells), 0))
        image, mask_name, label, group, polarity = map(cells.__getitem__, self._columns)
        if not image:
            raise _OddRow("no image is named")
        image = self._file(image, self._image_at)
        mask = None if mask_name.lower() in _NO_MASK else self._file(mask_name, self._mask_at)
        if mask == image:
            raise _OddRow("the image is named as its own mask")
        rule = POLARITIES.get(polarity.lower() or "white")
        if rule is None:
            raise _OddRow(unknown("polarity", polarity, POLARITIES))
        if polarity and rule == WHITE:
            self.stated.add(image)
        said = self._all_tampered or _says_tampered(label)
        if not group.isascii():
            group = self._groups.setdefault(unicodedata.normalize("NFC", group), group)
        if mask and said is False:
            if _is_blank(mask, rule):
                mask = None
            else:
                self._conflicts.append(f"line {line} ({paths.name(image)})")
        values = tuple(map(cells.__getitem__, self._traits.values()))
        if (traits := self._shared.get(values)) is None:
            named = zip(self._traits, values, strict=True)
            traits = self._shared[values] = {name: value for name, value in named if value}
        return Sample(image, bool(mask or said), mask, rule, group or None, traits)

    def _file(self, name: str, locate: Callable[[str], str]) -> str:
        path = locate(name)
        if not name.isascii():
            # An accent is one character or two, and macOS and other systems choose differently.
            spellings = [path, *(locate(unicodedata.normalize(f, name)) for f in ("NFC", "NFD"))]
            if len(set(spellings)) > 1 and "\0" not in name:
                path = next(filter(paths.exists, spellings), path)
            if _UNDECODED.search(name):
                self._undecoded.append(path)
        if "\0" in name or not (NAMES_IMAGE.search(name, len(name) - 5) or paths.is_file(path)):
            raise _OddRow(f"{name[:200]!r} names no image")
        return path

    def check_encoding(self) -> None:
        """Bytes that are not UTF-8 are right only if files have them in their names."""
        if self._undecoded and not any(map(stamp, self._undecoded[:100])):
            raise not_utf8(self._path)

    def notes(self) -> list[str]:
        notes = []
        if self._conflicts:
            notes.append(
                f"{self._path}: the label says authentic, but the mask decides that these are "
                f"tampered: {first_few(self._conflicts)}"
            )
        if unused := [name for name in self._header if name and name not in _COLUMNS + TRAITS]:
            notes.append(f"{self._path}: these columns are not used: {first_few(unused)}")
        return notes


@functools.lru_cache(256)
def _says_tampered(label: str) -> bool | None:
    """None for a label that says neither. MVSS-Net's lists number the kinds of forgery from 1."""
    if number := _NUMBER.fullmatch(label):
        return bool(number[1].strip("0"))
    return {**dict.fromkeys(_AUTHENTIC, False), **dict.fromkeys(_TAMPERED, True)}.get(label.lower())


def _is_blank(mask: str, rule: str) -> bool:
    try:
        return _marks_nothing(file_bytes(mask), rule)
    except InputError:
        return False


@functools.lru_cache(16)  # The blank masks of one size are usually the same bytes.
def _marks_nothing(content: bytes, rule: str) -> bool:
    return not read_mask(content, rule).any()


def _under(base: str) -> Callable[[str], str]:
    """The function that makes a listed path absolute."""
    prefix, remote = paths.join(base, ""), paths.is_url(base)

    def locate(name: str) -> str:
        if "\\" in name and (remote or not os.path.lexists(os.path.join(base, name))):
            name = name.replace("\\", "/")
        if remote or "://" in name:
            return paths.absolute(paths.join(base, name))
        return os.path.normpath(name if name[:1] == "/" else prefix + name)

    return locate


def _locators(path: str, names: list[str], ours: bool) -> list[Callable[[str], str]]:
    """How to find a list's images, and its masks."""
    beside = paths.real(paths.parent(path))
    if ours:
        return [_under(beside)] * 2
    # Other tools' paths start at the dataset's root, which their code knows and their lists do not.
    above = paths.parent(beside)
    roots = [beside, os.getcwd(), above, paths.parent(above)]
    choices = [[root, root] for root in roots]
    if names and all(re.fullmatch(r"(splicing|normal)-\d+\.png", name) for name in names):
        # TruFor's list of DSO-1 gives an image and its mask one name, without their folders.
        choices = [[paths.join(r, f) for f in _DSO_FOLDERS] for r in roots] + choices

    def found(bases: list[str]) -> int:
        probes = names[:: 10 if paths.is_url(bases[0]) else 1]
        return sum(paths.exists(file) for file in map(_under(bases[0]), probes))

    best = max(choices, key=found)
    return [_under(base) for base in (best if found(best) else [beside] * 2)]


def encode_manifest(folder: paths.PathLike, samples: Iterable[Sample]) -> bytes:
    """Our manifest, with paths relative to the `folder` that it will lie in."""
    # The mask of an untouched photo outlines its objects, and here it would read as tampering.
    samples = [s if s.tampered else s._replace(mask=None) for s in samples]
    start, polarity = paths.real(folder), {rule: name for name, rule in POLARITIES.items()}
    traits = [name for name in TRAITS if any(name in sample.traits for sample in samples)]
    labelled = any(sample.tampered and not sample.mask for sample in samples)

    def cell(path: str | None) -> str | None:
        name = path and paths.relative(path, start)
        return f"./{name}" if name and name[0].isspace() else name

    rows = (
        [
            cell(s.image),
            cell(s.mask),
            s.group,
            s.mask and polarity[s.rule],
            *(s.traits.get(name) for name in traits),
            *[int(s.tampered)] * labelled,
        ]
        for s in samples
    )
    header = ["image", "mask", "group", "polarity", *traits, *["label"] * labelled]
    return output.encode_csv(header, rows)


def write_manifest(path: paths.PathLike, samples: Iterable[Sample]) -> None:
    """Write our manifest, with paths relative to it."""
    output.write_bytes(path, encode_manifest(paths.parent(paths.absolute(path)), samples))
