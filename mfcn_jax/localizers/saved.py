"""Maps that `locate` or another tool has saved, as a localiser. No photo is decoded."""

import collections
import hashlib
from collections.abc import Sequence

from mfcn_jax.datasets.folders import BY_NAME, list_files, pair, subfolder
from mfcn_jax.datasets.samples import check_sizes
from mfcn_jax.decoding.formats import displayed_size
from mfcn_jax.decoding.images import is_image_name
from mfcn_jax.decoding.maps import read_map
from mfcn_jax.decoding.sources import file_bytes
from mfcn_jax.errors import InputError
from mfcn_jax.evaluation.verdict import Verdict
from mfcn_jax.localizers.found import Found, Layout
from mfcn_jax.localizers.interface import Predictor, Source
from mfcn_jax.localizers.results_file import Entry, Recorded, photo_of_map, read_recorded
from mfcn_jax.storage import paths
from mfcn_jax.storage.folder import holds_predictions
from mfcn_jax.storage.output import sha256, unique_stems

_STALE = "its map is stale: it was made of a file with other content"


def open_maps(folder: paths.PathLike, images: Sequence[str]) -> "SavedMaps":
    """The maps in `folder`, or in its `maps/`, for these image files."""
    given = paths.checked(folder)
    if not paths.is_dir(given):
        raise InputError(f"{given} is not a folder of maps")
    maps = paths.absolute(subfolder(given, "maps") or given)
    real = paths.real(maps)
    recorded = read_recorded(paths.parent(real))
    ours = {paths.parent(entry["map"]) for entry in recorded.entries.values()}
    if paths.name(real) in ours:
        return LocatedMaps(given, paths.parent(real), recorded)
    return NamedMaps(given, maps, images)


class SavedMaps(Predictor):
    """A folder of maps. A photo's score is the saved one, or else its whole map's."""

    thread_safe = True

    def __init__(self, folder: str) -> None:
        self.folder = self.name = folder

    def describe(self) -> dict[str, object]:
        return {"maps": self.folder}

    def prepare(self, source: Source) -> tuple[Layout, object]:
        if source.path is None:
            raise InputError("saved maps are found by a photo's file, so a path is needed")
        size = displayed_size(source.path)
        saved = self._read(source.path)
        check_sizes(size, saved["levels"].shape, "map")
        return Layout.whole(size), saved

    def finish(self, layout: Layout, answer: object, rule: Verdict) -> Found:
        assert isinstance(answer, dict)
        return Found(layout, rule, **answer)

    def _read(self, image: str) -> dict:
        """The arguments of `Found` for an image file."""
        raise NotImplementedError


class LocatedMaps(SavedMaps):
    """What `locate` wrote. A map is found by its photo's hash, wherever that photo now lies."""

    def __init__(self, folder: str, root: str, recorded: Recorded) -> None:
        super().__init__(folder)
        self._root, self._results = root, recorded.results
        self.verdict = Verdict(threshold=recorded.verdict.threshold)  # Its scores are calibrated.
        self._by_hash = collections.defaultdict(list)
        for entry in recorded.entries.values():
            self._by_hash[entry["sha256"]].append(entry)
        self._names = {paths.name(path) for path in recorded.entries}

    def describe(self) -> dict[str, object]:
        keys = [key for key in ("model", "model_sha256", "method") if self._results.get(key)]
        return super().describe() | {key: self._results[key] for key in keys}

    def _read(self, image: str) -> dict:
        entries = self._by_hash.get(_digest(image))
        if not entries and paths.name(image) in self._names:
            raise InputError(_STALE)
        if not entries:
            raise InputError("no map was made of this file")
        if not (entry := next(filter(self._is_intact, entries), None)):
            raise InputError(f"its map, {entries[0]['map']}, was changed or removed after `locate`")
        levels = read_map(paths.join(self._root, entry["map"]), ours=True)
        return {"levels": levels, "score": entry["score"]}

    def _is_intact(self, entry: Entry) -> bool:
        path = paths.join(self._root, entry["map"])
        return paths.is_file(path) and entry.get("map_sha256") in (None, sha256(path))


class NamedMaps(SavedMaps):
    """Maps that are matched to photos by name: another tool's, or ours without their results.

    Attributes:
        files: each image's map.
    """

    def __init__(self, folder: str, maps: str, images: Sequence[str]) -> None:
        super().__init__(folder)
        self._ours = holds_predictions(maps)
        files = [f for f in list_files(maps) if is_image_name(paths.name(f)) or f.endswith(".npz")]
        stems = dict(zip(images := list(dict.fromkeys(images)), unique_stems(images), strict=True))
        keys = [(_in_folder, _in_folder), *BY_NAME, (stems.__getitem__, paths.stem)]
        self.files = pair(images, files, keys)[0]
        if not self.files:
            raise InputError(f"no map in {maps} is named after one of the images")

    def _read(self, image: str) -> dict:
        if image not in self.files:
            raise InputError("no single map has the image's name")
        if (tied := photo_of_map(self.files[image])) and tied != _digest(image):
            raise InputError(_STALE)
        levels = read_map(self.files[image], ours=True)
        if self._ours or tied or levels.max() > 1:
            return {"levels": levels}
        levels = read_map(self.files[image])
        return {"levels": levels, "binary": bool(levels.max() > 1)}


def _digest(image: str) -> str:
    return hashlib.sha256(file_bytes(image)).hexdigest()


def _in_folder(path: str) -> str:
    return f"{paths.name(paths.parent(path))}/{paths.stem(path)}"
