"""Results on stdout, and progress and notices on stderr. Losing either never ends a job."""

import contextlib
import errno
import os
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, TextIO, TypeVar, cast

if TYPE_CHECKING:
    from rich.progress import Progress

T = TypeVar("T")
_NO_READER = {errno.EPIPE, errno.EIO, errno.EBADF, errno.ECONNRESET, errno.ENXIO}


class _Forgiving:
    """A text stream that drops what cannot be delivered.

    With `essential`, only the loss of the reader is forgiven, and not a full disk.
    """

    def __init__(self, stream: TextIO | None, essential: bool = False) -> None:
        self._stream, self._essential = stream, essential

    def write(self, text: str) -> int:
        with self._delivering():
            if self._stream:
                encoding = getattr(self._stream, "encoding", None) or "utf-8"
                self._stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        return len(text)

    def flush(self) -> None:
        with self._delivering():
            if self._stream:
                self._stream.flush()

    def isatty(self) -> bool:
        return bool(self._stream and not self._stream.closed and self._stream.isatty())

    def __getattr__(self, name: str) -> Any:
        if name == "buffer":  # Whoever wrote there would get the errors again.
            raise AttributeError(name)
        return getattr(self._stream, name)

    @contextlib.contextmanager
    def _delivering(self) -> Iterator[None]:
        try:
            yield
        except ValueError:  # The stream is closed.
            pass
        except OSError as error:
            if self._essential and error.errno not in _NO_READER:
                raise OSError(error.errno, error.strerror, "standard output") from error


@contextlib.contextmanager
def outliving_terminal() -> Iterator[None]:
    """Let the whole process, libraries included, print on after its terminal or pipes are lost."""
    streams = sys.stdout, sys.stderr
    sys.stdout = cast(TextIO, _Forgiving(sys.stdout, essential=True))
    sys.stderr = cast(TextIO, _Forgiving(sys.stderr))
    try:
        yield
    finally:
        sys.stdout, sys.stderr = streams
        for stream in filter(None, streams):
            try:
                stream.flush()
            except OSError:  # Python would fail on the same bytes as it exits, with status 120.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def printable(text: object) -> str:
    """`text` with its control characters escaped, so that a file name cannot drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def notice(text: str) -> None:
    """Print one line on stderr."""
    stream = _Forgiving(sys.stderr)
    stream.write(printable(text) + "\n")
    stream.flush()


def progress_bar() -> "Progress":
    """A bar that shows only on a terminal, and goes when it is done."""
    from rich import console, progress

    stream = _Forgiving(sys.stderr)
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=console.Console(file=cast(TextIO, stream)),
        transient=True,
        redirect_stdout=False,
        disable=not stream.isatty(),
    )


def track(items: Iterable[T], description: str, total: int) -> Iterator[T]:
    """`items`, under a progress bar."""
    if not _Forgiving(sys.stderr).isatty():
        yield from items
        return
    with progress_bar() as bar:
        yield from bar.track(items, total, description=description)
