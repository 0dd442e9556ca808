"""The one owner of output folders. Every command writes through `claim` or `claim_file`.

A job is a command with an identity: the inputs and settings that decide its results. The same job
resumes or refreshes. The same command with another identity is refused, and another command is
added if it needs none of the same names. A file is replaced or removed only by the job that wrote
it, and only while it still holds what that job wrote.
"""

import contextlib
import hashlib
import itertools
import json
import os
import re
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from mfcn_jax.errors import InputError
from mfcn_jax.storage import paths, unrecorded
from mfcn_jax.storage.lock import Lock, hold
from mfcn_jax.storage.output import MARKER, sha256, writing
from mfcn_jax.storage.paths import PathLike
from mfcn_jax.storage.record import HIDDEN, Job, Json, Record
from mfcn_jax.terminal import notice

_ELSEWHERE = "choose another output folder"
_SCRATCH = re.compile(rf"\.[0-9a-f]{{16}}{re.escape(paths.PARTIAL)}")
# Left by file managers, and at the top of a fresh volume.
_CLUTTER = {"Thumbs.db", "desktop.ini", "lost+found"}
_HELD: set[str] = set()  # The folders that this process holds. Their jobs may have parts inside.


class Folder:
    """An output folder that one job holds. Names are relative to it, such as `maps/a.png`.

    The methods may be called from several threads.
    """

    def __init__(
        self, root: str, command: str, lock: Lock, inputs: Iterable[PathLike], searchable: set[str]
    ) -> None:
        self.root, self._command, self._lock, self._searchable = root, command, lock, searchable
        self._record, self._mutex = Record(root), threading.RLock()
        self._job, self._begun = Job(), False
        self._ready: set[str] = set()
        self._to_keep: list[str] = []
        inside = os.path.join(paths.real(root), "")
        reals = map(paths.real, inputs)
        self._inputs = {real.removeprefix(inside) for real in reals if real.startswith(inside)}

    def path(self, name: str = "") -> str:
        return paths.join(self.root, name) if name else self.root

    @property
    def files(self) -> list[str]:
        """The names that this job has written, now or before."""
        return list(self._job.files)

    @property
    def notes(self) -> Mapping[str, Json]:
        """What this job has noted, now or before."""
        return self._job.notes

    def holds(self, name: str) -> bool:
        """Whether the file is there, as this job last wrote it."""
        path, digests = self.path(name), self._job.files.get(name)
        return bool(digests) and paths.is_file(path) and [sha256(path)] == (digests or [])[-1:]

    def reserve(self, names: Iterable[str]) -> None:
        """Raise now, before the work, if any of these files could not be written later."""
        names = list(names)
        for subfolder in {name.split("/")[0] for name in names if "/" in name}:
            self._check_subfolder(subfolder)
        present: dict[str, set[str]] = {}
        for name in names:
            folder = paths.parent(self.path(name))
            if folder not in present:
                found = paths.listing(folder) if paths.is_dir(folder) else ([], [])
                present[folder] = set(itertools.chain(*found))
            if paths.name(name) in present[folder]:
                self._check_file(name)

    def write(self, name: str, content: bytes) -> str:
        """Write a file, whole or not at all. Returns its SHA-256."""
        digest = hashlib.sha256(content).hexdigest()
        with writing(self.path(name)):
            self._prepare(name)
            before = self._check_file(name)
            self._change("files", name, [*([before] if before else []), digest])
            paths.write_bytes(self.path(name), content, durable="/" not in name)
        return digest

    def remove(self, name: str) -> None:
        """Delete a file that this job wrote. Any other, or one changed since, is left alone."""
        self._lock.check()
        if self._job.owns(name) and paths.is_dir(self.path(name)):
            paths.remove_tree(self.path(name))
        elif self._job.owns(name) or name in self._job.files:
            try:
                self._check_file(name)
            except InputError:
                return
            with writing(self.path(name)):
                self._begin()
                paths.remove(self.path(name))
                self._change("files", name, None)

    def own(self, *names: str) -> None:
        """Take files or subfolders as this job's, whatever comes to be in them.

        This is for what a library writes, what is appended to, and what users may edit.
        """
        for name in (name for name in names if not self._job.owns(name)):
            if paths.is_dir(self.path(name)):
                self._check_subfolder(name)
            else:
                self._check_file(name)
            self._change("owned", name, None)

    def note(self, key: str, value: Json | None) -> None:
        """Record progress, so that it survives even SIGKILL. None forgets `key`."""
        self._change("notes", key, value)

    def _open(self, identity: Json, alone: bool) -> None:
        """Go on with the job that the folder holds, or start one, or refuse."""
        earlier = self._record.jobs.get(self._command, Job())
        recorded = _has_results(self.root, earlier)
        job = earlier if recorded else unrecorded.recognise(self.root, self._command)
        if job is None:
            others = [name for name in _visible(self.root) if name not in earlier.subfolders]
            if alone and others:
                raise InputError(
                    f"{self.root} holds other files, such as {others[0]}; {_ELSEWHERE}"
                )
            # `rm folder/*` leaves hidden files behind, which are still this command's.
            hidden = {name: digests for name, digests in earlier.files.items() if name[0] == "."}
            self._job = Job(identity, hidden, owned=[n for n in earlier.owned if n[0] == "."])
            return
        # Of a job without a record, only a part of the identity is known.
        keys = identity.keys() | job.identity if recorded else identity.keys() & job.identity
        _refuse_changes(self.root, self._command, job.identity, identity, keys, _ELSEWHERE)
        self._job, self._begun = job, recorded
        if not recorded:
            self._adopt(identity)
        elif self._record.interrupted:
            self._remove_scratch()
        for subfolder in job.subfolders:
            self._check_subfolder(subfolder)

    def _adopt(self, identity: Json) -> None:
        job = self._job
        free = (n for n in job.files if not self._writer(n) and paths.is_file(self.path(n)))
        job.identity, job.files = identity, {name: [sha256(self.path(name))] for name in free}
        job.subfolders = [name for name in job.subfolders if not self._writer(name)]
        if self._command in unrecorded.SUMMARIES:  # They may be another job's, so copies are kept.
            self._to_keep = list(job.files)

    def _remove_scratch(self) -> None:
        for folder in filter(paths.is_dir, map(self.path, ["", *self._job.subfolders])):
            for name in filter(_SCRATCH.fullmatch, paths.listing(folder)[1]):
                paths.remove(paths.join(folder, name))

    def _begin(self) -> None:
        """Enter the job in the record. Until its first change, it leaves no trace."""
        with self._mutex:
            if self._begun:
                return
            if self._to_keep:
                _keep_copies(self.root, self._to_keep)
            self._record.change(self._command, "job", value=vars(self._job))
            self._job, self._begun = self._record.jobs[self._command], True

    def _change(self, field: str, key: str, value: object) -> None:
        self._lock.check()
        with writing(self.path(HIDDEN)):
            self._begin()
            self._record.change(self._command, field, key, value)

    def _prepare(self, name: str) -> None:
        """Make the subfolder that `name` lies in, and mark it as output."""
        if paths.is_absolute(name) or {"..", HIDDEN} & set(name.split("/")):
            raise InputError(f"{name} is not a name inside {self.root}")
        folder, top = paths.parent(name), name.split("/")[0]
        with self._mutex:
            if not folder or folder in self._ready:
                return
            if not self._job.owns(top):
                self._check_subfolder(top)
                self._change("subfolders", top, None)
            paths.make_folder(self.path(folder))
            if top not in self._searchable and not self._job.owns(top):
                paths.write_bytes(self.path(f"{top}/{MARKER}"), self._command.encode())
            self._ready.add(folder)

    def _writer(self, name: str) -> str | None:
        """The other command that has this name."""
        for command, job in self._record.jobs.items():
            has = name in job.files or name in job.subfolders or job.owns(name)
            if has and command != self._command:
                return command
        return None

    def _foreign(self, name: str) -> InputError:
        writer = self._writer(name)
        whose = f"belongs to `mfcn {writer}`" if writer else "was not written by this job"
        return InputError(f"{self.path(name)} {whose}; {_ELSEWHERE}")

    def _check_subfolder(self, name: str) -> None:
        """A subfolder is one job's alone, so that predictions never lie among true masks."""
        path = self.path(name)
        if inside := next((n for n in self._inputs if n.startswith(f"{name}/")), None):
            raise InputError(f"{self.path(inside)} is an input and lies in {path}; {_ELSEWHERE}")
        if self._job.owns(name):
            return
        if paths.is_file(path) or (self._writer(name) and paths.exists(path) and _visible(path)):
            raise self._foreign(name)
        # A subfolder of ours may have been replaced by another of the same name.
        ours = name in self._job.subfolders and (
            name in self._searchable or not self._begun or _marked_by(path) in (self._command, "")
        )
        if not ours and paths.exists(path):
            others = (f"{name}/{other}" for other in _visible(path))
            if other := next((n for n in others if n not in self._job.files), None):
                raise self._foreign(other)

    def _check_file(self, name: str) -> str | None:
        """Raise unless `name` may be replaced. Returns the digest of the file that is there."""
        path = self.path(name)
        if self._job.owns(name) or not paths.exists(path):
            return None
        if name in self._inputs:
            raise InputError(f"{path} is an input and would be replaced; {_ELSEWHERE}")
        found = paths.stat(path)
        if found.is_dir or (name not in self._job.files and name != MARKER):
            raise self._foreign(name)
        digest = sha256(path)
        if found.size and digest not in self._job.files.get(name, ()):  # A crash can empty a file.
            if self._writer(name):
                raise self._foreign(name)
            raise InputError(f"{path} was changed after mfcn wrote it; move it, or {_ELSEWHERE}")
        return digest


@contextlib.contextmanager
def claim(
    out: PathLike,
    command: str,
    identity: Mapping[str, object] | None = None,
    *,
    inputs: Iterable[PathLike] = (),
    alone: bool = False,
    searchable: Collection[str] = (),
) -> Iterator[Folder]:
    """Hold the folder `out` for one job, or raise an `InputError` that says why not.

    Args:
        command: as typed after `mfcn`, such as "data forge".
        identity: JSON values that are equal for the same job. A refusal names the keys that differ.
        inputs: the files that the job reads. None may lie where it writes.
        alone: whether the job may only start in an empty folder.
        searchable: subfolders that hold photos. Searches for photos pass over all the others.
    """
    root = paths.checked(out)
    if paths.is_file(root):
        raise InputError(f"{root} is a file; {_ELSEWHERE}")
    _refuse_inside_output(root)
    hidden = paths.join(root, HIDDEN)
    with contextlib.ExitStack() as stack:
        stack.enter_context(_tidying(hidden))
        with writing(root):
            lock = stack.enter_context(hold(paths.join(hidden, "lock"), root))
        _HELD.add(real := paths.real(root))
        stack.callback(_HELD.discard, real)
        folder = Folder(root, command, lock, inputs, set(searchable))
        folder._open(json.loads(json.dumps(dict(identity or {}))), alone)
        try:
            yield folder
        finally:
            with contextlib.suppress(OSError, InputError):  # The journal then stays, and serves.
                lock.check()
                folder._record.save()


@contextlib.contextmanager
def claim_file(
    out: PathLike,
    command: str,
    identity: Mapping[str, object],
    stored: Callable[[str], Mapping[str, object] | None],
) -> Iterator[Callable[[bytes], None]]:
    """Hold a single output file for one job, and give the function that writes it.

    `stored` reads the identity from a file that is already there, or as much of it as the file
    tells. It returns None, or raises `InputError`, if `command` did not write the file. A file
    that tells only a part may be another job's, so a copy of it is kept.
    """
    path = paths.checked(out)
    folder = paths.parent(paths.absolute(path))
    wanted = json.loads(json.dumps(dict(identity)))

    def is_free_or_ours() -> bool:
        if not paths.exists(path):
            return True
        try:
            found = None if paths.is_dir(path) else stored(path)
        except InputError:
            found = None
        if found is None:
            raise InputError(f"{path} exists and is not from `mfcn {command}`; choose another name")
        keys = wanted.keys() & found
        _refuse_changes(path, command, found, wanted, keys, "choose another name, or delete it")
        return len(keys) == len(wanted)

    def write(content: bytes) -> None:
        lock.check()
        with writing(path):
            if not is_free_or_ours():
                _keep_copies(folder, [paths.name(path)])
            paths.write_bytes(path, content, durable=True)

    _refuse_inside_output(folder)
    name = hashlib.sha256(os.fsencode(paths.name(path))).hexdigest()[:16]
    with contextlib.ExitStack() as stack:
        stack.enter_context(_tidying(folder))
        with writing(path):
            lock = stack.enter_context(hold(paths.join(folder, f"{HIDDEN}-{name}.lock"), path))
        is_free_or_ours()
        yield write


def holds_predictions(folder: PathLike) -> bool:
    """Whether `folder` is the maps or the masks of `locate`, which must not be read as truth."""
    real = paths.real(folder)
    if writer := _marked_by(real):
        return writer == "locate"
    if paths.name(real) not in unrecorded.PREDICTIONS or not paths.is_dir(real):
        return False
    job = unrecorded.recognise(paths.parent(real), "locate")
    present = {f"{paths.name(real)}/{name}" for name in paths.listing(real)[1]} if job else set()
    return job is not None and not present.isdisjoint(job.files)


def notes_of(folder: PathLike, command: str) -> Mapping[str, Json]:
    """What a job has noted in `folder`. Reading needs no lock and no write access."""
    return Record(os.fspath(folder)).jobs.get(command, Job()).notes


def _has_results(folder: str, job: Job) -> bool:
    names = itertools.chain(job.owned, job.files)
    return any(name[0] != "." and paths.exists(paths.join(folder, name)) for name in names)


def _keep_copies(folder: str, names: list[str]) -> None:
    places = (paths.join(folder, f"previous-{number}") for number in itertools.count(1))
    paths.make_folder(place := next(p for p in places if not paths.exists(p)))
    paths.write_bytes(paths.join(place, MARKER), b"")
    for name in names:
        content = paths.read_bytes(paths.join(folder, name))
        paths.write_bytes(paths.join(place, name), content, durable=True)
    notice(f"The earlier {names[0]} may be another job's, so it is kept in {place}")


def _marked_by(folder: str) -> str | None:
    """The command whose subfolder this is. The marks of 0.1.0 are empty."""
    marker = paths.join(folder, MARKER)
    return paths.read_bytes(marker, 100).decode(errors="replace") if paths.is_file(marker) else None


def _refuse_inside_output(folder: str) -> None:
    """Refuse a place in another job's subfolder, which that job may read whole, or delete."""
    writer, inner = _marked_by(folder), paths.real(folder)
    above = inner
    while not writer and above != (above := paths.parent(above)) and above not in _HELD:
        top = paths.relative(inner, above).split("/")[0]
        with contextlib.suppress(OSError, InputError):  # We need not be able to read up there.
            for command, job in Record(above).jobs.items():
                if (top in job.subfolders or job.owns(top)) and _has_results(above, job):
                    writer = command
    if writer:
        raise InputError(f"{folder} belongs to `mfcn {writer}`; {_ELSEWHERE}")


def _visible(folder: str) -> list[str]:
    names = itertools.chain(*paths.listing(folder))
    return [name for name in names if not name.startswith(".") and name not in _CLUTTER]


def _refuse_changes(
    path: str,
    command: str,
    old: Mapping[str, object],
    new: Mapping[str, object],
    keys: Iterable[str],
    advice: str,
) -> None:
    def change(key: str) -> str:
        was, now = (json.dumps(side.get(key), ensure_ascii=False) for side in (old, new))
        return f"{key} was {was} and is now {now}" if len(was + now) < 120 else f"{key} differs"

    if changes := [change(key) for key in sorted(keys) if old.get(key) != new.get(key)]:
        raise InputError(
            f"{path} holds the results of another `mfcn {command}` ({', '.join(changes)}); {advice}"
        )


@contextlib.contextmanager
def _tidying(folder: str) -> Iterator[None]:
    """Afterwards, remove `folder` and its parents if they were made meanwhile and are empty."""
    missing, folder = [], paths.absolute(folder)
    while not paths.is_url(folder) and not paths.exists(folder):
        missing.append(folder)
        folder = paths.parent(folder)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            for made in missing:
                os.rmdir(made)
