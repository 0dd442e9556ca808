"""The error that bad input raises."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A file, folder or setting that cannot be used. The message names it and the cause."""


class Unreadable(InputError):
    """A file that is there but is damaged, too large or of no known format."""


class NotApplicable(InputError):
    """A sound photo that a method cannot judge, such as a grey one if it reads only colour."""


def unknown(kind: str, name: str, valid: Iterable[str]) -> InputError:
    """The error for a name that is not among `valid`, pointing to the nearest one."""
    nearest = difflib.get_close_matches(name, list(valid), n=1, cutoff=0)[0]
    return InputError(f"unknown {kind} {name!r}; the nearest is {nearest!r}")


def check_format(path: object, found: int, known: int) -> None:
    """Refuse a stored file whose format is newer than this version's."""
    if found > known:
        raise InputError(
            f"{path} has format {found}, from a newer mfcn-jax; this one reads {known}"
        )
