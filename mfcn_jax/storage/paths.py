"""Paths, which are local or URLs such as `gs://bucket/run`. No other module tells them apart.

Every function takes a `str` or an `os.PathLike` and returns paths as `str`, because `pathlib`
turns `gs://bucket` into `gs:/bucket`. A local path goes straight to `os`. A URL goes to the file
system of `etils.epath`, which Orbax and TFDS use too. No name is ever read as a glob pattern, and
a failure is an `OSError` that names the file.
"""

import contextlib
import errno
import importlib.util
import io
import os
import posixpath
import re
import secrets
import shutil
import stat as modes
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from mfcn_jax.errors import InputError

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

PathLike = str | os.PathLike[str]

# The schemes that both epath and Orbax's TensorStore serve, with their package and our extra.
SCHEMES = {"gs": ("gcsfs", "gcs"), "s3": ("s3fs", "s3")}
PARTIAL = ".partial"  # The suffix of a hidden file that is still being written.
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
_FLATTENED_URL = re.compile(rf"({'|'.join(SCHEMES)}):/(?!/)")


class Stat(NamedTuple):
    size: int
    version: str  # Changes whenever the file is written.
    is_dir: bool


def is_url(path: PathLike) -> bool:
    return _URL.match(os.fspath(path)) is not None


def checked(path: PathLike) -> str:
    """A path from a user, as text. Raises `InputError` if no file of that name could be used."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a path or a URL is needed, not {type(path).__name__}")
    text = os.fsdecode(path)
    if not text or "\0" in text:
        raise InputError(f"{text!r} is not a path")
    if _FLATTENED_URL.match(text) and not os.path.exists(text):
        raise InputError(
            f"{text} looks like a URL that has lost a slash, as in pathlib.Path; "
            f"give {text.replace(':/', '://', 1)} as text"
        )
    if not (url := _URL.match(text)):
        return text
    if url[1] == "file":
        raise InputError(f"{text} cannot be used; give a local file as a plain path")
    if url[1] not in SCHEMES:
        usable = " and ".join(f"{scheme}://" for scheme in SCHEMES)
        raise InputError(f"{text} cannot be used: the URLs that work are {usable}")
    package, extra = SCHEMES[url[1]]
    if importlib.util.find_spec(package) is None:
        raise InputError(f"{text} needs {package}: pip install 'mfcn-jax[{extra}]'")
    if not text[url.end() :].strip("/"):
        raise InputError(f"{text} names no bucket")
    return absolute(text)


def absolute(path: PathLike) -> str:
    """`path` from the root, without `.`, `..` or a final slash. Links are kept."""
    text = os.fspath(path)
    if url := _URL.match(text):
        bucket, _, key = text[url.end() :].partition("/")
        return f"{url[0]}{bucket}{posixpath.normpath('/' + key.lstrip('/'))}".rstrip("/")
    return os.path.abspath(text)


def real(path: PathLike) -> str:
    """`absolute`, with links followed: equal for two paths to one file."""
    return absolute(path) if is_url(path) else os.path.realpath(path)


def is_absolute(path: PathLike) -> bool:
    return is_url(path) or os.path.isabs(path)


def join(folder: PathLike, *names: PathLike) -> str:
    """As `os.path.join`: a name that is absolute, or a URL, replaces what came before it."""
    path = os.fspath(folder)
    for part in (os.fspath(each) for each in names):
        path = part if _URL.match(part) else os.path.join(path, part)
    return path


def parent(path: PathLike) -> str:
    """The folder that holds `path`. A bucket, like the root, is its own parent."""
    if not is_url(path):
        return os.path.dirname(path)
    url = absolute(path)
    return url if url.count("/") == 2 else posixpath.dirname(url)


def name(path: PathLike) -> str:
    """The last part of `path`."""
    return os.path.basename(os.fspath(path).rstrip("/"))


def stem(path: PathLike) -> str:
    """The file name without its folder and suffix."""
    return os.path.splitext(os.path.basename(path))[0]


def _root(path: PathLike) -> str:
    """A URL's scheme and bucket, or nothing for a local path."""
    return "/".join(os.fspath(path).split("/", 3)[:3]) if is_url(path) else ""


def relative(path: PathLike, start: PathLike) -> str:
    """The way from the folder `start` to `path`; all of `path` if they are in different stores."""
    root = _root(path)
    if root != _root(start):
        return absolute(path)
    if not root:
        return os.path.relpath(path, start)
    return posixpath.relpath(*(absolute(p).removeprefix(root) or "/" for p in (path, start)))


def common(paths: Sequence[str]) -> str:
    """The longest path that these absolute paths begin with, or "" if their stores differ."""
    root, *others = set(map(_root, paths))
    if others:
        return ""
    shared = os.path.commonpath([path.removeprefix(root) or "/" for path in paths])
    return (root + shared).rstrip("/") if root else shared


def is_inside(path: PathLike, folder: PathLike) -> bool:
    """Whether `path` is `folder` or lies below it, once links are followed."""
    return os.path.join(real(path), "").startswith(os.path.join(real(folder), ""))


@contextlib.contextmanager
def _remote(url: PathLike) -> Iterator[tuple["AbstractFileSystem", str]]:
    """A URL's file system and its name there, with the client's errors turned into `OSError`."""
    from etils.epath import backend

    url = checked(url)
    try:
        store = backend.fsspec_backend.fs(url)
        store.invalidate_cache()  # Cached listings would hide what other writers have done.
        yield store, url
    except Exception as error:  # Each client has its own classes for HTTP and for credentials.
        codes: dict[type, int] = {FileNotFoundError: errno.ENOENT, FileExistsError: errno.EEXIST}
        if code := codes.get(type(error)):
            raise OSError(code, os.strerror(code), url) from error
        raise OSError(errno.EIO, str(error) or type(error).__name__, url) from error


def stat(path: PathLike) -> Stat:
    if not is_url(path):
        found = os.stat(path)
        return Stat(found.st_size, str(found.st_mtime_ns), modes.S_ISDIR(found.st_mode))
    with _remote(path) as (store, url):
        return _remote_stat(store.info(url))


def _remote_stat(info: dict) -> Stat:
    version = info.get("generation") or info.get("ETag") or info.get("mtime") or ""
    return Stat(int(info.get("size") or 0), str(version), info["type"] == "directory")


def _remote_is_dir(url: PathLike) -> bool | None:
    """None if nothing is there. A store that cannot be reached is an error, not an absence."""
    try:
        return stat(url).is_dir
    except FileNotFoundError:
        return None


def exists(path: PathLike) -> bool:
    return _remote_is_dir(path) is not None if is_url(path) else os.path.exists(path)


def is_dir(path: PathLike) -> bool:
    return _remote_is_dir(path) is True if is_url(path) else os.path.isdir(path)


def is_file(path: PathLike) -> bool:
    return _remote_is_dir(path) is False if is_url(path) else os.path.isfile(path)


def listing(folder: PathLike) -> tuple[list[str], list[str]]:
    """The sorted names of the folders, and of the files, directly in `folder`."""
    if is_url(folder):
        with _remote(folder) as (store, url):
            own = url.partition("://")[2]
            entries = {
                name(info["name"]): info["type"] == "directory"
                for info in store.ls(url, detail=True)
                if info["name"].rstrip("/") != own
            }
    else:
        with os.scandir(folder) as found:
            entries = {entry.name: entry.is_dir() for entry in found}
    names = sorted(entries)
    return [n for n in names if entries[n]], [n for n in names if not entries[n]]


def walk(folder: PathLike) -> Iterator[tuple[str, list[str], list[str]]]:
    """As `os.walk`, sorted. Links are followed, each folder once; an unreadable one is an error.

    Remove names from the list of folders to stay out of them.
    """
    pending, seen = [os.fspath(folder)], set()
    while pending:
        current = pending.pop()
        if (identity := real(current)) not in seen:
            seen.add(identity)
            folders, files = listing(current)
            yield current, folders, files
            pending += [os.path.join(current, child) for child in reversed(folders)]


def read_bytes(path: PathLike, count: int | None = None) -> bytes:
    """The file's content, or only its first `count` bytes."""
    if is_url(path):
        with _remote(path) as (store, url):
            if count is not None and store.size(url) <= count:
                count = None  # Stores refuse any range of an empty object.
            return store.cat_file(url, end=count)
    with open(path, "rb") as file:
        return file.read(count)


def open_binary(path: PathLike) -> BinaryIO:
    """A seekable file to read from. A URL is fetched whole."""
    return io.BytesIO(read_bytes(path)) if is_url(path) else open(path, "rb")


def make_folder(path: PathLike) -> None:
    """Make `path` and its parents if need be. An object store has no folders to make."""
    if not is_url(path):
        os.makedirs(path or ".", exist_ok=True)


def write_bytes(path: PathLike, content: bytes, durable: bool = False) -> None:
    """Write or replace a file, whole or not at all. `durable` waits until it is on the disk."""
    if is_url(path):
        with _remote(path) as (store, url):
            store.pipe_file(url, content)  # An object appears only when its upload ends.
        return
    scratch = os.path.join(os.path.dirname(path), f".{secrets.token_hex(8)}{PARTIAL}")
    try:
        with open(scratch, "xb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(scratch, path)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.unlink(scratch)
        if isinstance(error, OSError):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
        raise


def create(path: PathLike, content: bytes) -> None:
    """Write a new file. Of several callers one succeeds, and the others get `FileExistsError`."""
    if is_url(path):
        with _remote(path) as (store, url):
            store.pipe_file(url, content, mode="create")
        return
    with open(path, "xb", buffering=0) as file:
        try:
            file.write(content)
        except OSError as error:
            os.unlink(path)
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error


def append_bytes(path: PathLike, content: bytes) -> None:
    """Add to a file's end. An object cannot grow, so at a URL all of it is written again."""
    if is_url(path):
        write_bytes(path, (read_bytes(path) if exists(path) else b"") + content)
        return
    try:
        with open(path, "ab") as file:
            file.write(content)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


def remove(path: PathLike) -> None:
    """Delete a file, if it is there."""
    with contextlib.suppress(FileNotFoundError):
        if is_url(path):
            with _remote(path) as (store, url):
                store.rm_file(url)
        else:
            os.unlink(path)


def remove_tree(folder: PathLike) -> None:
    """Delete a folder with all that it holds, if it is there. Links are not followed."""
    with contextlib.suppress(FileNotFoundError):
        if is_url(folder):
            with _remote(folder) as (store, url):
                for key in store.find(url):
                    store.rm_file(key)
        else:
            shutil.rmtree(folder)
