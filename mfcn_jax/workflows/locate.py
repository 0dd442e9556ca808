"""Checking photos: maps, masks, results and the report."""

import contextlib
import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mfcn_jax.datasets.folders import find_images
from mfcn_jax.datasets.samples import Excluded
from mfcn_jax.decoding.images import pixel_count, shrink
from mfcn_jax.decoding.photos import read_photo
from mfcn_jax.errors import InputError, NotApplicable
from mfcn_jax.inference.localizer import Localizer
from mfcn_jax.localizers.found import Found
from mfcn_jax.localizers.interface import Source
from mfcn_jax.localizers.pipeline import check_each
from mfcn_jax.localizers.results_file import COMMAND, FORMAT, RULE, Entry, encode_map
from mfcn_jax.report import locate_report
from mfcn_jax.report.page import REPORT
from mfcn_jax.storage import paths
from mfcn_jax.storage.folder import claim
from mfcn_jax.storage.output import RESULTS, encode_json
from mfcn_jax.storage.provenance import versions
from mfcn_jax.terminal import track
from mfcn_jax.workflows.located import MADE_BY, Located


def locate(photos: Sequence[paths.PathLike], out: paths.PathLike, localizer: Localizer) -> dict:
    """Check files and folders, and add them to what the same localiser has put into `out`.

    Returns:
        What `results.json` holds, for these photos alone.
    """
    given = [photos] if isinstance(photos, str) or not isinstance(photos, Iterable) else photos
    given = [paths.absolute(paths.checked(path)) for path in given]
    files, others = find_images(given)
    # A folder without a record is recognised by these keys, so every localiser has them.
    about: dict = dict.fromkeys(["model_sha256", "method", "thresholds"])
    about |= localizer.predictor.describe() | {RULE: dataclasses.asdict(localizer.verdict)}
    with claim(out, COMMAND, about, inputs=files) as folder:
        folder.reserve([RESULTS, REPORT, locate_report.TABLE])
        job = _Job(Located(folder), localizer, about, given, files, others)
        todo = job.located.plan(files, reuse=localizer.predictor.repeatable)
        try:
            job.check(todo)
        except BaseException:
            if job.finished:  # The error that ended the job matters more than one in saving.
                with contextlib.suppress(InputError, OSError):
                    job.write_results()
            raise
        if len(job.unchecked) == len(files):
            reason = next(iter(job.unchecked.values()))["reason"]
            raise InputError(reason if len(files) == 1 else f"no image was checked: {reason}")
        job.write_results()
    checked = [job.located.entries[file] for file in files if file not in job.unchecked]
    earlier = len(job.located.entries.keys() - set(files))
    return job.results(checked, job.unchecked.values(), others) | {"earlier": earlier}


class _Kept(NamedTuple):
    """What an entry needs of a photo, once its pixels are gone."""

    sha256: str
    frame: int
    frames: int
    thumbnail: np.ndarray


@dataclasses.dataclass
class _Job:
    located: Located
    localizer: Localizer
    about: dict
    given: list[str]
    files: list[str]
    others: list[str]
    unchecked: dict[str, dict] = dataclasses.field(default_factory=dict)
    finished: int = 0
    pending: set[str] = dataclasses.field(default_factory=set)

    def check(self, todo: list[str]) -> None:
        self.pending = set(todo)
        self._count = len(self.located.entries.keys() | self.files)
        self._roots = set(self.given)
        predictor, rule = self.localizer.predictor, self.localizer.verdict
        results = check_each(predictor, rule, todo, self._read, self._write, pixel_count)
        with contextlib.closing(results):
            for path, result in track(results, "Checking", len(todo)):
                if isinstance(result, _CannotWrite):
                    raise InputError(str(result))
                if isinstance(result, NotApplicable):
                    self.unchecked[path] = {"path": path, "reason": f"{path}: {result}"}
                elif isinstance(result, InputError):
                    self.unchecked[path] = Excluded.of(path, result)._asdict()
                self.pending.discard(path)

    def _read(self, path: str) -> tuple[Source, _Kept]:
        photo = read_photo(path)
        thumbnail = shrink(photo.pixels, locate_report.side(self._count, flagged=True))
        return Source(lambda: photo, path), _Kept(
            photo.sha256, photo.frame, photo.frames, thumbnail
        )

    def _write(self, path: str, kept: _Kept, found: Found) -> None:
        stem, mask, (rows, columns) = self.located.stems[path], found.mask, found.layout.box
        entry = Entry(
            path=path,
            name=self._name(path),
            sha256=kept.sha256,
            height=mask.shape[0],
            width=mask.shape[1],
            verdict=found.verdict,
            score=found.score,
            spliced_share=float(np.count_nonzero(mask) / mask.size),
            map=f"maps/{stem}.png",
            mask=f"masks/{stem}.png",
            frame=kept.frame,
            frames=kept.frames,
            box=[columns.start, rows.start, columns.stop, rows.stop],
            made_by=MADE_BY,
        )
        picture = locate_report.picture(kept.thumbnail, found.levels, found.flagged, self._count)
        files = [encode_map(own, kept.sha256) for own in (found.levels, mask * np.uint8(255))]
        try:
            if not self.finished:  # For `--maps`, should the job be killed before its results.
                self.located.folder.note(RULE, self.about[RULE])
            self.located.add(entry, files[0], files[1], picture)
        except InputError as error:
            raise _CannotWrite(str(error)) from error
        self.finished += 1
        self.pending.discard(path)

    def _name(self, path: str) -> str:
        """What the report calls a photo: its path from the folder that the user named, at most."""
        root = path
        while root not in self._roots and root != paths.parent(root):
            root = paths.parent(root)
        if root == path or root not in self._roots:
            return paths.name(path)
        return paths.relative(path, root if len(self._roots) == 1 else paths.parent(root))

    def results(
        self, entries: Iterable[Entry], unchecked: Iterable[dict], others: list[str]
    ) -> dict:
        unchecked = list(unchecked)
        return {
            "format": FORMAT,
            "images": sorted(entries, key=lambda entry: (-entry["score"], entry["path"])),
            "failed": [entry for entry in unchecked if "unreadable" in entry],
            "not_checked": [entry for entry in unchecked if "unreadable" not in entry],
            "passed_over": len(others),
            "passed_over_files": others,
            "pending": len(self.pending),
            **self.about,
            "versions": versions(),
        }

    def write_results(self) -> None:
        """For all photos in the folder, those of earlier calls too."""
        located, before, again = self.located, self.located.before, set(self.files) - self.pending
        earlier = [*before.get("failed", ()), *before.get("not_checked", ())]
        unchecked = [*(e for e in earlier if e["path"] not in again), *self.unchecked.values()]
        others = sorted({*before.get("passed_over_files", ()), *self.others})
        results = self.results(located.entries.values(), unchecked, others)
        located.folder.write(RESULTS, encode_json(results))
        located.folder.write(locate_report.TABLE, locate_report.table(results))
        pictures = located.pictures(results["images"][: locate_report.MOST_CARDS])
        located.folder.write(REPORT, locate_report.page(results, pictures))


class _CannotWrite(InputError):
    """A fault of the output folder, which ends the job where a bad photo would not."""
