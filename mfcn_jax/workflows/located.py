"""The photos in a folder of `locate`: which are done, what their files are called, adding one."""

import collections
import contextlib
from collections.abc import Sequence

from mfcn_jax import __version__
from mfcn_jax.decoding.images import DECODER_VERSION
from mfcn_jax.decoding.maps import read_map
from mfcn_jax.decoding.photos import read_photo
from mfcn_jax.errors import InputError
from mfcn_jax.evaluation.verdict import FLAGGED
from mfcn_jax.localizers.results_file import Entry, read_recorded
from mfcn_jax.parallel import attempt_each
from mfcn_jax.report import locate_report
from mfcn_jax.storage import paths
from mfcn_jax.storage.folder import Folder
from mfcn_jax.storage.output import sha256, unique_stems

MADE_BY = f"mfcn-jax {__version__}, decoder {DECODER_VERSION}"  # Another's maps are made anew.


def _preview(stem: str) -> str:
    """The report's picture of a photo is kept, so that adding photos decodes no earlier ones."""
    return f".previews/{stem}.jpg"


class Located:
    """The entries of one output folder, which a job holds.

    Attributes:
        entries: by the photo's path.
        stems: the name of each photo's map and mask, without folder and suffix.
        before: what `results.json` held at the start.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.entries, _, self.before = read_recorded(folder.root, folder.notes)
        self.stems = {path: paths.stem(entry["map"]) for path, entry in self.entries.items()}

    def plan(self, files: Sequence[str], reuse: bool) -> list[str]:
        """Give each file its stem, and return those that must be checked."""
        self._follow_moves(files)
        self._name([file for file in files if file not in self.stems])
        known = [self.entries[file] for file in files if reuse and file in self.entries]
        done = {
            entry["path"] for entry, current in attempt_each(self._is_current, known) if current
        }
        todo = [file for file in files if file not in done]
        self.folder.reserve(
            f"{k}/{self.stems[file]}.png" for file in todo for k in ("maps", "masks")
        )
        return todo

    def _follow_moves(self, files: Sequence[str]) -> None:
        """A photo that has moved with its name and content keeps its entry."""
        absent = collections.defaultdict(list)
        for path in self.entries.keys() - set(files):
            absent[paths.name(path)].append(path)
        for file in files:
            if file in self.entries or not (namesakes := absent.get(paths.name(file))):
                continue
            digest = _digest(file)
            alike = (path for path in namesakes if self.entries[path]["sha256"] == digest)
            gone = (p for p in alike if not paths.exists(p) or paths.real(p) == paths.real(file))
            if old := next(gone, None):
                namesakes.remove(old)
                self.entries[file], self.stems[file] = self.entries.pop(old), self.stems.pop(old)
                self.entries[file] = {**self.entries[file], "path": file}
                self.folder.note(file, dict(self.entries[file]))
                self.folder.note(old, None)

    def _name(self, files: Sequence[str]) -> None:
        """Stems that no earlier photo has, nor a map that an earlier version left unlisted."""
        maps, ours = self.folder.path("maps"), set(self.folder.files)
        present = paths.listing(maps)[1] if paths.is_dir(maps) else []
        unlisted = [paths.stem(name) for name in present if f"maps/{name}" not in ours]
        taken = {stem.casefold() for stem in (*self.stems.values(), *unlisted)}
        wanted = dict(zip(files, unique_stems(files), strict=True))
        clashing = [file for file, stem in wanted.items() if stem.casefold() in taken]
        taken |= {stem.casefold() for stem in wanted.values()}
        for file in clashing:
            number = 2
            while (stem := f"{wanted[file][:200]}-{number}").casefold() in taken:
                number += 1
            wanted[file] = stem
            taken.add(stem.casefold())
        self.stems |= wanted

    def _is_current(self, entry: Entry) -> bool:
        return (
            entry.get("made_by") == MADE_BY
            and _digest(entry["path"]) == entry["sha256"]
            and _digest(self.folder.path(entry["map"])) == entry.get("map_sha256")
            and self.folder.holds(entry["mask"])
        )

    def add(self, entry: Entry, map_file: bytes, mask_file: bytes, picture: bytes) -> None:
        """Write a photo's files, and then the note that makes them count."""
        path, folder = entry["path"], self.folder
        if old := self.entries.get(path):  # Until the new note, no file counts as the old map.
            self.entries[path] = {**old, "map_sha256": ""}
            folder.note(path, dict(self.entries[path]))
        folder.write(_preview(self.stems[path]), picture)
        folder.write(entry["mask"], mask_file)
        entry = {**entry, "map_sha256": folder.write(entry["map"], map_file)}
        folder.note(path, dict(entry))
        self.entries[path] = entry

    def pictures(self, entries: Sequence[Entry]) -> list[bytes | None]:
        """The report's picture for each entry, or None if its photo is gone."""
        found = attempt_each(self._kept_picture, entries)
        return [self._new_picture(e) if not isinstance(p, bytes) else p for e, p in found]

    def _kept_picture(self, entry: Entry) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            return paths.read_bytes(self.folder.path(_preview(self.stems[entry["path"]]))) or None
        return None

    def _new_picture(self, entry: Entry) -> bytes | None:
        try:
            photo = read_photo(entry["path"])
            levels = read_map(self.folder.path(entry["map"]), ours=True)
        except InputError:
            return None
        if photo.sha256 != entry["sha256"]:
            return None
        flagged = entry["verdict"] == FLAGGED
        picture = locate_report.picture(photo.pixels, levels, flagged, len(self.entries))
        self.folder.write(_preview(self.stems[entry["path"]]), picture)
        return picture


def _digest(path: str) -> str | None:
    try:
        return sha256(path)
    except OSError:
        return None
