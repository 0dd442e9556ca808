"""The one function that turns a path into samples."""

import dataclasses
import os

from mfcn_jax.datasets.casia import read_casia
from mfcn_jax.datasets.folders import list_images, pair_folders
from mfcn_jax.datasets.layouts import read_carvalho, read_columbia, read_nimble, read_plain
from mfcn_jax.datasets.manifests import read_manifest
from mfcn_jax.datasets.samples import Dataset, Excluded, Sample
from mfcn_jax.decoding.images import Path
from mfcn_jax.decoding.masks import OBJECTS
from mfcn_jax.errors import InputError, unknown

MANIFEST = "manifest.csv"
_NO_MASK = "the image has no mask"


def open_dataset(path: Path | Dataset, *, masks: bool | None = True) -> Dataset:
    """List a dataset's folder or a manifest. The layout is recognised.

    In a folder, every header is checked now. The files that a manifest lists, which may be
    millions, are checked when they are read.

    Args:
        path: `PATH#VALUE` keeps the samples with that trait, such as `NC2016#Nimble-SCI`.
            A dataset that is already open is returned as it is.
        masks: whether a tampered image needs a usable mask. None: if any image has one.
    """
    if isinstance(path, Dataset):
        return path
    whole = root = os.path.abspath(path)
    subset = ""
    if not os.path.exists(root) and "#" in os.path.basename(root):
        root, _, subset = root.rpartition("#")
    if not os.path.exists(root):
        raise InputError(f"{os.fspath(path)} does not exist")
    dataset = _list(root)
    samples, excluded = _select(dataset.samples, subset), list(dataset.excluded)
    if masks or (masks is None and any(sample.mask for sample in samples)):
        named = {entry.path for entry in excluded}
        unmasked = (s.image for s in samples if s.tampered and not s.mask and s.image not in named)
        excluded += [Excluded(image, _NO_MASK) for image in unmasked]
        samples = [sample for sample in samples if sample.mask or not sample.tampered]
    else:
        excluded = [] if os.path.isdir(dataset.path) else excluded
    if os.path.isdir(dataset.path):
        samples = [sample for sample in samples if _passes(sample, masks is not False, excluded)]
    if not samples:
        why = f" ({excluded[0].path}: {excluded[0].reason})" if excluded else ""
        raise InputError(f"{os.fspath(path)} has no usable image{why}")
    return dataclasses.replace(dataset, path=whole, samples=samples, excluded=excluded)


def open_photos(path: Path, objects: Path | None = None) -> Dataset:
    """Every image under a folder, as untouched photos.

    The `mask` of each is the label map of the same name in `objects`, if there is one.
    """
    root, images = os.path.abspath(path), _images_under(path)
    if objects is None:
        return Dataset(root, "photos", [Sample(image, False) for image in images])
    maps = _images_under(objects)
    images = sorted(set(images) - set(maps))
    outlines, unpaired = pair_folders((root, images), (os.path.abspath(objects), maps))
    if not outlines:
        raise InputError(f"no image in {os.fspath(objects)} has the name of exactly one photo")
    samples = [Sample(image, False, outlines.get(image), OBJECTS) for image in images]
    unused = set(maps)  # A photo without a map is still used.
    return Dataset(root, "photos", samples, [entry for entry in unpaired if entry.path in unused])


def _images_under(path: Path) -> list[str]:
    if not os.path.isdir(path):
        raise InputError(f"{os.fspath(path)} is not a folder")
    if not (images := list_images(os.path.abspath(path))):
        raise InputError(f"{os.fspath(path)} holds no image")
    return images


def _list(root: str) -> Dataset:
    if not os.path.isdir(root):
        return read_manifest(root)
    if os.path.isfile(manifest := os.path.join(root, MANIFEST)):
        return read_manifest(manifest)
    for reader in read_casia, read_columbia, read_nimble, read_carvalho, read_plain:
        if (dataset := reader(root)) is not None:
            return dataset
    raise InputError(
        f"{root} has no known layout: expected images/ with masks/, tampered/ and authentic/, "
        "CASIA, Columbia, Carvalho or Nimble 2016, or a manifest file"
    )


def _select(samples: list[Sample], subset: str) -> list[Sample]:
    if not subset:
        return samples
    traits = {value: name for sample in samples for name, value in sample.traits.items()}
    if subset not in traits:
        raise unknown("subset", subset, traits) if traits else InputError("the set has no subsets")
    # An authentic image has no kind or shape, and so belongs with each of them.
    name = traits[subset]
    return [s for s in samples if s.traits.get(name, None if s.tampered else subset) == subset]


def _passes(sample: Sample, masks: bool, excluded: list[Excluded]) -> bool:
    try:
        (sample if masks else sample._replace(mask=None)).check()
    except InputError as error:
        excluded.append(Excluded.of(sample.image, error))
        return False
    return True
