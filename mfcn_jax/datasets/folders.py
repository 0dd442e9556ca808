"""Listing folders, and pairing their images with masks by name."""

import collections
import os
import re
import unicodedata
from collections.abc import Callable, Iterable

from mfcn_jax.datasets.samples import Excluded
from mfcn_jax.decoding.images import is_image_name
from mfcn_jax.errors import InputError
from mfcn_jax.storage import paths
from mfcn_jax.storage.folder import holds_predictions
from mfcn_jax.storage.output import MARKER
from mfcn_jax.storage.paths import stem

NO_MASK = "the image has no mask"
_MASK_SUFFIX = re.compile(r"[_-](gt|mask|label)$", re.IGNORECASE)


def subfolders(root: str, *names: str) -> list[str]:
    """Those of these folders that `root` has, in any letter case, in the order of `names`."""
    found = paths.listing(root)[0]
    return [paths.join(root, f) for name in names for f in found if f.lower() == name.lower()]


def subfolder(root: str, *names: str) -> str | None:
    """The first of `subfolders`."""
    return next(iter(subfolders(root, *names)), None)


def mask_folders(root: str, *names: str) -> list[str]:
    """The `subfolders` that may hold ground truth, and so not what `locate` wrote."""
    return [folder for folder in subfolders(root, *names) if not holds_predictions(folder)]


def list_files(folder: str | None, deep: bool = True) -> list[str]:
    """The files in `folder`, sorted. Hidden subfolders and our own output are passed over."""
    if folder is None:
        return []
    files = []
    try:
        for parent, children, names in paths.walk(folder):
            if MARKER in names and parent != folder:
                children.clear()
                continue
            children[:] = [child for child in children if deep and not child.startswith(".")]
            files += [os.path.join(parent, name) for name in names]
    except OSError as error:
        raise InputError(f"{error.filename} cannot be listed: {error.strerror}") from error
    return sorted(files)


def list_images(folder: str | None, deep: bool = True) -> list[str]:
    """The images among `list_files`."""
    return [path for path in list_files(folder, deep) if is_image_name(os.path.basename(path))]


def images_in(root: str, *names: str) -> list[str]:
    """The images in all of these `subfolders`."""
    return [image for folder in subfolders(root, *names) for image in list_images(folder)]


def bare_stem(mask: str) -> str:
    """A mask's stem without an ending such as `_gt`."""
    return _MASK_SUFFIX.sub("", stem(mask))


Key = Callable[[str], str]
Pairing = tuple[dict[str, str], list[Excluded]]
BY_NAME: tuple[tuple[Key, Key], ...] = (
    (os.path.basename, os.path.basename),
    (os.path.basename, stem),
    (stem, stem),
    (stem, bare_stem),
)


def _folded(name: str) -> str:
    """Alike for names that differ only in letter case, or in how their accents are encoded."""
    return unicodedata.normalize("NFC", name).casefold()


def pair(images: list[str], masks: list[str], keys: Iterable[tuple[Key, Key]] = BY_NAME) -> Pairing:
    """Each image's mask, and the files left over.

    Each (image key, mask key) in turn pairs what is still unpaired, where it is unambiguous.
    """
    pairs: dict[str, str] = {}
    ambiguous = set()
    for image_key, mask_key in keys:
        groups = collections.defaultdict[str, tuple[list[str], list[str]]](lambda: ([], []))
        for image in images:
            groups[_folded(image_key(image))][0].append(image)
        for mask in masks:
            groups[_folded(mask_key(mask))][1].append(mask)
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
        for files, reason in [(images, NO_MASK), (masks, "the mask has no image")]
        for path in files
    ]
    return dict(sorted(pairs.items())), excluded


def pair_folders(
    images: tuple[str | None, list[str]], masks: tuple[str | None, list[str]]
) -> Pairing:
    """`pair`, for two folders with their files."""

    def below(folder: str | None, name: Key) -> Key:
        return lambda path: os.path.dirname(path).removeprefix(folder or "") + "/" + name(path)

    # Where both sides have subfolders, a mask in another subfolder is another image's.
    sides = images, masks
    nested = all(any(os.path.dirname(file) != folder for file in files) for folder, files in sides)
    keys = [(below(images[0], a), below(masks[0], b)) for a, b in BY_NAME] if nested else BY_NAME
    return pair(images[1], masks[1], keys)


def pair_in_turn(
    images: list[str], folders: list[str], pair_with: Callable[[list[str], str], Pairing]
) -> Pairing:
    """Each image's mask from the first of the mask `folders` that has one for it."""
    pairs: dict[str, str] = {}
    left: dict[str, Excluded] = {image: Excluded(image, NO_MASK) for image in images}
    for folder in folders:
        found, excluded = pair_with([image for image in images if image not in pairs], folder)
        pairs |= found
        left |= {entry.path: entry for entry in excluded}
    return pairs, [entry for path, entry in left.items() if path not in pairs]


def find_images(inputs: Iterable[paths.PathLike]) -> tuple[list[str], list[str]]:
    """The files that are named and the images in the folders, once each; and the other files."""
    found: dict[str, str] = {}
    others: list[str] = []
    for given in inputs:
        path = paths.absolute(paths.checked(given))
        files = images = [path]
        if paths.is_dir(path):
            files = [file for file in list_files(path) if os.path.basename(file) != MARKER]
            images = [file for file in files if is_image_name(os.path.basename(file))]
        others += sorted(set(files) - set(images))
        for image in images:
            found.setdefault(paths.real(image), image)
    if not found:
        raise InputError(f"there is no image to read; {len(others)} other files were passed over")
    return list(found.values()), others
