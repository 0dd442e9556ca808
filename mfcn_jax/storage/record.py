"""The record of an output folder: which jobs wrote it, from what, and which files are theirs.

It lies in the hidden subfolder `.mfcn`, as `record.json` and a journal of the changes since. Each
change reaches the journal before it is made, so a job that is killed leaves no file unrecorded.
"""

import contextlib
import dataclasses
import json
import re
import threading
from typing import Any

from mfcn_jax.errors import InputError, check_format
from mfcn_jax.parallel import attempt_each
from mfcn_jax.storage import paths
from mfcn_jax.terminal import notice

FORMAT = 1
HIDDEN = ".mfcn"
_RECORD, _JOURNAL = "record.json", ".journal"

Json = dict[str, Any]


@dataclasses.dataclass
class Job:
    """What one command has in a folder. Names are relative to the folder."""

    identity: Json = dataclasses.field(default_factory=dict)
    # The SHA-256 of each file's last two contents, since a write may not have taken place.
    files: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    subfolders: list[str] = dataclasses.field(default_factory=list)
    owned: list[str] = dataclasses.field(default_factory=list)  # Whatever they hold.
    notes: dict[str, Json] = dataclasses.field(default_factory=dict)

    def owns(self, name: str) -> bool:
        return any(f"{name}/".startswith(f"{owned}/") for owned in self.owned)


class Record:
    """The record in `folder`, read without writing. Only the lock's holder may change it."""

    def __init__(self, folder: str) -> None:
        self._hidden = paths.join(folder, HIDDEN)
        self._mutex = threading.Lock()
        self.jobs: dict[str, Job] = {}
        names = paths.listing(self._hidden)[1] if paths.is_dir(self._hidden) else []
        journals = (name for name in names if re.fullmatch(rf"[0-9]+\{_JOURNAL}", name))
        self._journals = [paths.join(self._hidden, name) for name in journals]
        self._next = 1 + max((int(paths.stem(path)) for path in self._journals), default=0)
        self.interrupted = bool(self._journals)
        if _RECORD in names:
            self._read(paths.join(self._hidden, _RECORD))
        for _, content in attempt_each(_read_journal, self._journals):
            assert isinstance(content, bytes)
            for line in content.splitlines():
                with contextlib.suppress(ValueError, KeyError, TypeError):  # Cut short by a crash.
                    self._apply(*json.loads(line))

    def _read(self, path: str) -> None:
        try:
            stored = json.loads(paths.read_bytes(path))
            check_format(path, stored["format"], FORMAT)
            self.jobs = {command: Job(**job) for command, job in stored["jobs"].items()}
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError):
            notice(f"{path} is damaged, so the folder's files are recognised by their content")

    def _apply(self, command: str, field: str, key: str, value: Any) -> None:
        if field == "job":
            self.jobs[command] = Job(**value)
            return
        entries = vars(self.jobs[command])[field]
        if isinstance(entries, list):
            entries += [key] * (key not in entries)
        elif value is None:
            entries.pop(key, None)
        else:
            entries[key] = value

    def change(self, command: str, field: str, key: str = "", value: Any = None) -> None:
        """Set one entry of a field of a `Job` (None removes it), or with "job" the whole job."""
        line = json.dumps([command, field, key, value], allow_nan=False)
        with self._mutex:
            path = paths.join(self._hidden, f"{self._next:012}{_JOURNAL}")
            self._next += paths.is_url(path)  # An object cannot grow, so each line is one.
            if self._journals[-1:] != [path]:
                self._journals.append(path)
            self._apply(*json.loads(line))
            if not paths.is_url(path):
                paths.append_bytes(path, f"\n{line}".encode())
                return
        paths.write_bytes(path, line.encode())

    def save(self) -> None:
        """Fold the journal into `record.json`."""
        if not self._journals:
            return
        jobs = {command: vars(job) for command, job in self.jobs.items()}
        content = json.dumps({"format": FORMAT, "jobs": jobs}).encode()
        paths.write_bytes(paths.join(self._hidden, _RECORD), content, durable=True)
        for path in self._journals:  # Oldest first: replaying those that are left changes nothing.
            paths.remove(path)
        self._journals = []


def _read_journal(path: str) -> bytes:
    try:
        return paths.read_bytes(path)
    except FileNotFoundError:  # The writer has just folded it into the record.
        return b""
