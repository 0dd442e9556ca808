"""Keeping the user's folders and unrelated documents off a page that is meant to be passed on."""

import re
from collections.abc import Iterable, Sequence

from mfcn_jax.datasets.samples import Excluded
from mfcn_jax.decoding.images import is_image_name
from mfcn_jax.storage import paths
from mfcn_jax.storage.output import short_names

_ANY_FOLDER = re.compile(r"(?<![\w.)\]])(?:\w+://|/)(?:[^\s/][^/\n:;]*/)+")


def without_folders(text: str, known: Iterable[str] = ()) -> str:
    """`text` with each absolute path cut to its file name. `known` paths may hold any character."""
    folders = set()
    for path in filter(paths.is_absolute, known):
        while (parent := paths.parent(path)) not in (path, "/"):
            folders.add(path := parent)
    for folder in sorted(folders, key=len, reverse=True):
        text = text.replace(f"{folder}/", "")
    return _ANY_FOLDER.sub("", text)


def left_out(excluded: Iterable[Excluded], known: Sequence[str] = ()) -> tuple[list[Excluded], int]:
    """The images among `excluded`, by file name, and the number of other files."""
    excluded = list(excluded)
    images = [
        Excluded(paths.name(path), without_folders(reason, [path, *known]))
        for path, reason, _ in excluded
        if is_image_name(paths.name(path))
    ]
    return images, len(excluded) - len(images)


def labels(given: Sequence[str]) -> list[str]:
    """A different label for each path: its name, or as few of its last parts as tell it apart."""
    names, parts = short_names(given), [paths.absolute(path).split("/") for path in given]

    def shortest(own: list[str]) -> str:
        tails = (own[-count:] for count in range(1, len(own)))
        unique = (t for t in tails if sum(other[-len(t) :] == t for other in parts) == 1)
        return "/".join(next(unique, own[1:]))

    def label(name: str, own: list[str]) -> str:
        if own[-2:-1] == ["checkpoints"]:  # A step's number alone does not name the run.
            return max(shortest(own), "/".join(own[1:][-3:]), key=len)
        return shortest(own) if paths.is_absolute(name) else name

    return list(map(label, names, parts))
