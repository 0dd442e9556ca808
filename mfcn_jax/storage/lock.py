"""A lock against a second writer that needs no `flock`, so it works on any mount and in buckets.

The lock is a file that only one process can create. Its holder rewrites it every few seconds. A
lock is taken over at once if its holder was on this machine and has ended, and otherwise when it
has been seen not to change for `SILENCE` seconds. No two machines' clocks are ever compared.
"""

import contextlib
import hashlib
import itertools
import json
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from mfcn_jax.errors import InputError
from mfcn_jax.storage import paths
from mfcn_jax.terminal import notice

HEARTBEAT = 4.0
SILENCE = 20.0
LONGEST_WAIT = 6 * 3600.0
_POLL = 0.25


class Lock:
    """A lock that is held. `hold` makes one."""

    def __init__(self, path: str, what: str) -> None:
        self._path, self._what, self._lost = path, what, False
        self._holder = {
            "token": secrets.token_hex(8),
            "lock": paths.real(path),
            "machine": socket.gethostname(),
            "pid": os.getpid(),
            "pid_space": _pid_space(),
            "started": _start_time(os.getpid()),
        }
        self._beats = itertools.count()
        self._released = threading.Event()

    def check(self) -> None:
        """Raise if this process stood still for so long that another has taken the lock over."""
        if self._lost:
            raise InputError(f"another process has taken over {self._what}; this one stops")

    def _content(self) -> bytes:
        return json.dumps(self._holder | {"beat": next(self._beats)}).encode()

    def _is_ours(self) -> bool:
        return _holder(_read(self._path)).get("token") == self._holder["token"]

    def _acquire(self, wait: bool) -> None:
        began = changed = time.monotonic()
        seen, told = None, False
        while not self._create(self._path):
            content, now = _read(self._path), time.monotonic()
            holder = _holder(content)
            alive = self._is_alive(holder)
            if content != seen:
                if seen is not None and content is not None:
                    alive = True
                seen, changed = content, now
            dead = alive is False or (alive is None and now - changed > SILENCE)
            if dead and self._take_over(content, insist=now - changed > 2 * SILENCE):
                return
            who = f"process {holder['pid']} on {holder['machine']}" if holder else "another process"
            if (alive and not wait) or now - began > LONGEST_WAIT:
                raise InputError(f"{self._what} is in use by {who}; try again when that has ended")
            if not told and content is not None:
                told = True
                notice(
                    f"Waiting for {who}, which holds {self._what}"
                    + ("" if alive else f"; going on in {SILENCE:.0f} s if it shows no life")
                )
            time.sleep(_POLL)

    def _create(self, path: str) -> bool:
        paths.make_folder(paths.parent(path))
        try:
            paths.create(path, self._content())
        except FileExistsError:
            return False
        return True

    def _is_alive(self, holder: dict) -> bool | None:
        """None unless the holder is a process that this one can see."""
        if not self._holder["pid_space"] or holder.get("pid_space") != self._holder["pid_space"]:
            return None
        if holder.get("lock") != self._holder["lock"]:
            return None  # A copy of a lock, in a folder that was copied while in use.
        try:
            os.kill(holder["pid"], 0)
        except ProcessLookupError:
            return False
        except PermissionError:
            return None
        return _start_time(holder["pid"]) == holder.get("started")

    def _take_over(self, stale: bytes | None, insist: bool) -> bool:
        """Replace a dead holder's lock. A second file decides among several that try at once."""
        ticket = f"{self._path}.{hashlib.sha256(stale or b'').hexdigest()[:16]}"
        if not self._create(ticket) and not insist:  # To insist: its maker has died as well.
            return False
        try:
            if _read(self._path) != stale:
                return False
            paths.write_bytes(self._path, self._content())
            return True
        finally:
            paths.remove(ticket)

    def _beat(self) -> None:
        while not self._released.wait(HEARTBEAT):
            with contextlib.suppress(OSError):  # A full disk is for the job's own writes to report.
                if self._is_ours():
                    paths.write_bytes(self._path, self._content())
                elif not self._create(self._path):
                    self._lost = True
                    return


@contextlib.contextmanager
def hold(path: paths.PathLike, what: str, wait: bool = False) -> Iterator[Lock]:
    """Hold the lock file `path`, which guards `what` (words for messages, such as a folder).

    A living holder is an `InputError`, or with `wait` is waited for, with a notice, for up to
    `LONGEST_WAIT` seconds. A lock that cannot be written is an `OSError`.
    """
    lock, pid = Lock(paths.absolute(path), what), os.getpid()
    lock._acquire(wait)
    heart = threading.Thread(target=lock._beat, daemon=True)
    try:
        heart.start()
        yield lock
    finally:
        if os.getpid() == pid:  # A forked child does not hold its parent's lock.
            lock._released.set()
            if heart.is_alive():
                heart.join()
            with contextlib.suppress(OSError):
                if lock._is_ours():
                    paths.remove(lock._path)


def _read(path: str) -> bytes | None:
    try:
        return paths.read_bytes(path)
    except FileNotFoundError:
        return None


def _holder(content: bytes | None) -> dict:
    """What a lock file says of its holder. Empty if the file is gone or damaged."""
    try:
        holder = json.loads(content or b"")
        return holder if holder["pid"] > 0 and holder["machine"] is not None else {}
    except (ValueError, KeyError, TypeError):
        return {}


def _pid_space() -> str | None:
    """Equal for processes that share process ids: one boot of one Linux machine or container."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return None


def _start_time(pid: int) -> str | None:
    """What tells a process from a later one with its id. None if it has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    return None if fields[0] == b"Z" else fields[19].decode()
