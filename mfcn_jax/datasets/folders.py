"""Listing folders, and pairing their images with masks by name."""

import collections
import os
import re
from collections.abc import Callable, Iterable

from mfcn_jax.datasets.samples import Excluded
from mfcn_jax.decoding.images import is_image_name
from mfcn_jax.errors import InputError
from mfcn_jax.storage.output import MARKER
from mfcn_jax.storage.paths import stem

_MASK_SUFFIX = re.compile(r"[_-](gt|mask|label)$", re.IGNORECASE)


def subfolder(root: str, *names: str) -> str | None:
    """The first of these folders that `root` has, in any letter case."""
    found = {entry.name.lower(): entry.path for entry in os.scandir(root) if entry.is_dir()}
    return next((found[name.lower()] for name in names if name.lower() in found), None)


def list_files(folder: str | None, deep: bool = True) -> list[str]:
    """The files in `folder`, sorted. Hidden subfolders and our own output are passed over."""
    if folder is None:
        return []
    files, seen = [], set()
    for parent, children, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen or (MARKER in names and parent != folder):
            children.clear()
            continue
        seen.add(real)
        children[:] = sorted(child for child in children if deep and not child.startswith("."))
        files += [os.path.join(parent, name) for name in names]
    return sorted(files)


def list_images(folder: str | None, deep: bool = True) -> list[str]:
    """The images among `list_files`."""
    return [path for path in list_files(folder, deep) if is_image_name(os.path.basename(path))]


def bare_stem(mask: str) -> str:
    """A mask's stem without an ending such as `_gt`."""
    return _MASK_SUFFIX.sub("", stem(mask))


Key = Callable[[str], str]
BY_NAME: tuple[tuple[Key, Key], ...] = (
    (os.path.basename, os.path.basename),
    (os.path.basename, stem),
    (stem, stem),
    (stem, bare_stem),
)


def pair(
    images: list[str], masks: list[str], keys: Iterable[tuple[Key, Key]] = BY_NAME
) -> tuple[dict[str, str], list[Excluded]]:
    """Each image's mask, and the files left over.

    Each (image key, mask key) in turn pairs what is still unpaired, where it is unambiguous.
    """
    pairs: dict[str, str] = {}
    ambiguous = set()
    for image_key, mask_key in keys:
        groups = collections.defaultdict[str, tuple[list[str], list[str]]](lambda: ([], []))
        for image in images:
            groups[image_key(image).casefold()][0].append(image)
        for mask in masks:
            groups[mask_key(mask).casefold()][1].append(mask)
        for named_images, named_masks in groups.values():
            if len(named_images) == len(named_masks) == 1:
                pairs[named_images[0]] = named_masks[0]
            elif named_images and named_masks:
                ambiguous.update(named_images + named_masks)
        taken = set(pairs.values())
        images = [image for image in images if image not in pairs]
        masks = [mask for mask in masks if mask not in taken]
    excluded = [
        Excluded(path, "several files share its name" if path in ambiguous else reason)
        for paths, reason in [(images, "the image has no mask"), (masks, "the mask has no image")]
        for path in paths
    ]
    return dict(sorted(pairs.items())), excluded


def pair_folders(
    images: tuple[str | None, list[str]], masks: tuple[str | None, list[str]]
) -> tuple[dict[str, str], list[Excluded]]:
    """`pair`, for two folders with their files."""

    def below(folder: str | None, name: Key) -> Key:
        return lambda path: os.path.join(os.path.relpath(os.path.dirname(path), folder), name(path))

    # Where both sides have subfolders, a mask in another subfolder is another image's.
    sides = images, masks
    nested = all(any(os.path.dirname(file) != folder for file in files) for folder, files in sides)
    keys = [(below(images[0], a), below(masks[0], b)) for a, b in BY_NAME] if nested else BY_NAME
    return pair(images[1], masks[1], keys)


def find_images(paths: Iterable[str]) -> tuple[list[str], list[str]]:
    """The files that are named and the images in the folders, once each; and the other files."""
    found: dict[str, str] = {}
    others: list[str] = []
    for given in paths:
        path = os.path.abspath(given)
        files = images = [path]
        if os.path.isdir(path):
            files = [file for file in list_files(path) if os.path.basename(file) != MARKER]
            images = [file for file in files if is_image_name(os.path.basename(file))]
        others += sorted(set(files) - set(images))
        for image in images:
            found.setdefault(os.path.realpath(image), image)
    if not found:
        raise InputError(f"there is no image to read; {len(others)} other files were passed over")
    return list(found.values()), others
