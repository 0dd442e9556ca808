"""The one function that turns a path into samples."""

import collections
import dataclasses
import os

from mfcn_jax.datasets import tfds
from mfcn_jax.datasets.casia import read_casia
from mfcn_jax.datasets.folders import NO_MASK, list_files, pair_folders, subfolders
from mfcn_jax.datasets.layouts import (
    EXTRAS,
    read_carvalho,
    read_columbia,
    read_nimble,
    read_plain,
)
from mfcn_jax.datasets.manifests import read_manifest
from mfcn_jax.datasets.polarity import inversion_notes
from mfcn_jax.datasets.samples import Dataset, Excluded, Sample, first_few
from mfcn_jax.decoding.images import is_image_name
from mfcn_jax.decoding.masks import OBJECTS, POLARITIES
from mfcn_jax.errors import InputError, unknown
from mfcn_jax.parallel import attempt_each
from mfcn_jax.storage import paths
from mfcn_jax.storage.folder import holds_predictions
from mfcn_jax.storage.output import MARKER
from mfcn_jax.terminal import notice

MANIFEST = "manifest.csv"
_PREDICTED = "`locate` wrote these masks, and predictions are not ground truth"
_CLUTTER = ("thumbs.db", "desktop.ini")


def open_dataset(path: paths.PathLike | Dataset, *, masks: bool | None = True) -> Dataset:
    """List a dataset's folder, a manifest or a TFDS dataset. The layout is recognised.

    In a folder, every header is checked now. The files that a manifest lists, which may be
    millions, are checked when they are read. The dataset's `notes` are printed on stderr.

    Args:
        path: `PATH#VALUE` keeps the samples with that trait, such as `NC2016#Nimble-SCI`, or that
            split of a TFDS dataset. `PATH#black` and `PATH#white` say which colour is tampered.
            A dataset that is already open is returned as it is.
        masks: whether a tampered image needs a usable mask. None: if any image has one.
    """
    if isinstance(path, Dataset):
        return path
    given = paths.checked(path)
    root, choices = _find(given)
    rules = [POLARITIES[choice] for choice in choices if choice in POLARITIES]
    subsets = [choice for choice in choices if choice not in POLARITIES]
    if len(set(rules)) > 1:
        raise InputError(f"{given} names two polarities")
    dataset = _list(root, subsets)
    in_folder = dataset.layout != tfds.LAYOUT and dataset.path == root and paths.is_dir(root)
    unused, notes = _passed_over(dataset) if in_folder else ([], [])
    samples, excluded = dataset.samples, list(dataset.excluded)
    for subset in subsets[dataset.layout == tfds.LAYOUT :]:
        samples = _select(samples, subset)
    if rules:
        samples = [s._replace(rule=rules[0]) if s.mask else s for s in samples]
    samples = _without_predictions(samples, unused)
    if masks or (masks is None and any(sample.mask for sample in samples)):
        named = {entry.path for entry in excluded}
        unmasked = (s.image for s in samples if s.tampered and not s.mask and s.image not in named)
        excluded += [Excluded(image, NO_MASK) for image in unmasked]
        samples = [sample for sample in samples if sample.mask or not sample.tampered]
    elif in_folder:  # Pairing found fault with masks, which are not needed.
        excluded = []
    excluded = unused + excluded
    if in_folder:
        samples = _checked(samples, masks is not False, excluded)
    if not samples:
        why = f" ({excluded[0].path}: {excluded[0].reason})" if excluded else ""
        raise InputError(f"{given} has no usable image{why}")
    if masks is not False and not rules:
        notes += inversion_notes(root, samples)
    for note in (notes := dataset.notes + notes):
        notice(note)
    whole = "#".join([root, *choices])
    return dataclasses.replace(dataset, path=whole, samples=samples, excluded=excluded, notes=notes)


def open_photos(path: paths.PathLike, objects: paths.PathLike | None = None) -> Dataset:
    """Every image under a folder, as untouched photos.

    The `mask` of each is the label map of the same name in `objects`, if there is one.
    """
    root, images, notes = _images_under(path)
    if objects is None:
        return Dataset(root, "photos", [Sample(image, False) for image in images], notes=notes)
    folder, maps, _ = _images_under(objects)
    images = sorted(set(images) - set(maps))
    outlines, unpaired = pair_folders((root, images), (folder, maps))
    if not outlines:
        raise InputError(f"no image in {folder} has the name of exactly one photo")
    samples = [Sample(image, False, outlines.get(image), OBJECTS) for image in images]
    unused = set(maps)  # A photo without a map is still used.
    return Dataset(root, "photos", samples, [e for e in unpaired if e.path in unused], notes)


def _images_under(path: paths.PathLike) -> tuple[str, list[str], list[str]]:
    if not paths.is_dir(given := paths.checked(path)):
        raise InputError(f"{given} is not a folder")
    files = list_files(root := paths.absolute(given))
    if not (images := [file for file in files if is_image_name(paths.name(file))]):
        raise InputError(f"{given} holds no image")
    for note in (notes := _other_files(root, files)):
        notice(note)
    return root, images, notes


def _find(given: str) -> tuple[str, list[str]]:
    """The file or folder that is meant, and the words after any `#` that is not in its name."""
    text, choices = given, list[str]()
    while True:
        if text and paths.exists(text):
            return paths.absolute(text), choices
        if folder := tfds.find_by_name(text):
            return folder, choices
        if "#" not in paths.name(text):
            raise InputError(f"{given} does not exist")
        text, _, choice = text.rstrip("/").rpartition("#")
        choices = [choice, *choices] if choice else choices


def _list(root: str, subsets: list[str]) -> Dataset:
    if not paths.is_dir(root):
        return read_manifest(root)
    if paths.is_file(manifest := paths.join(root, MANIFEST)):
        return read_manifest(manifest)
    for reader in read_casia, read_columbia, read_nimble, read_carvalho, read_plain:
        if (dataset := reader(root)) is not None:
            return dataset
    if (dataset := tfds.read_tfds(root, next(iter(subsets), None))) is not None:
        return dataset
    if predicted := _predicted_folders(root):
        raise InputError(f"{root} has no ground truth: {predicted[0].path}: {_PREDICTED}")
    raise InputError(
        f"{root} has no known layout: expected images/ with masks/, tampered/ and authentic/, "
        "CASIA, Columbia, Carvalho or Nimble 2016, a prepared TFDS dataset, or a manifest file"
    )


def _select(samples: list[Sample], subset: str) -> list[Sample]:
    traits = {value: name for sample in samples for name, value in sample.traits.items()}
    if subset not in traits:
        raise unknown("subset", subset, traits) if traits else InputError("the set has no subsets")
    # An authentic image has no kind or shape, and so belongs with each of them.
    name = traits[subset]
    return [s for s in samples if s.traits.get(name, None if s.tampered else subset) == subset]


def _predicted_folders(root: str) -> list[Excluded]:
    return [Excluded(f, _PREDICTED) for f in subfolders(root, "masks") if holds_predictions(f)]


def _without_predictions(samples: list[Sample], excluded: list[Excluded]) -> list[Sample]:
    """`samples`, less every mask that `locate` wrote, wherever a list or a link has found it."""
    folders = {sample.mask.rpartition("/")[0] for sample in samples if sample.mask}
    predicted = {f for f in folders if paths.is_dir(f) and holds_predictions(f)}
    excluded += [Excluded(folder, _PREDICTED) for folder in sorted(predicted)]
    if not predicted:
        return samples
    return [
        s._replace(mask=None) if s.mask and s.mask.rpartition("/")[0] in predicted else s
        for s in samples
    ]


def _passed_over(dataset: Dataset) -> tuple[list[Excluded], list[str]]:
    """The images in a dataset's folder that its layout has no place for, and a note of the rest."""
    root, notes = dataset.path, []
    files = list_files(root, deep=False)
    for name in paths.listing(root)[0]:
        try:
            if not name.startswith(".") and not paths.exists(paths.join(root, name, MARKER)):
                files += list_files(paths.join(root, name))
        except InputError as error:  # Such as lost+found, which the layout did not need.
            notes.append(str(error))
    known = {path for sample in dataset.samples for path in (sample.image, sample.mask)}
    known |= {entry.path for entry in dataset.excluded}
    excluded, folders = _predicted_folders(root), collections.defaultdict(list)
    for file in files:
        if file not in known and is_image_name(paths.name(file)) and not EXTRAS.search(file):
            top, _, below = file.removeprefix(root).lstrip("/").partition("/")
            folders[paths.join(root, top)].append(below)
    for path, names in folders.items():
        if all(entry.path != path for entry in excluded):
            what = f"{len(names)} of its images ({first_few(names[:3])})" if names[0] else "it"
            excluded.append(Excluded(path, f"the {dataset.layout} layout has no place for {what}"))
    # Beside the folders of images lie a dataset's notes and tables, and anyone's results.
    used = {os.path.dirname(path) for path in known if path}
    return excluded, notes + _other_files(root, [f for f in files if os.path.dirname(f) in used])


def _other_files(root: str, files: list[str]) -> list[str]:
    others = [
        file.removeprefix(root).lstrip("/")
        for file in files
        if not is_image_name(name := paths.name(file))
        and not name.startswith(".")
        and name.lower() not in _CLUTTER
    ]
    return [f"{root}: passed over, as no images: {first_few(others)}"] if others else []


def _checked(samples: list[Sample], masks: bool, excluded: list[Excluded]) -> list[Sample]:
    """The samples whose headers show nothing wrong. The others are added to `excluded`."""

    def check(sample: Sample) -> None:
        (sample if masks else sample._replace(mask=None)).check()

    # Headers are parsed in Python, so threads help only where each file is a request.
    threads = 16 if samples and paths.is_url(samples[0].image) else 1
    kept = []
    for sample, error in attempt_each(check, samples, threads):
        if error is None:
            kept.append(sample)
        else:
            excluded.append(Excluded.of(sample.image, error))
    return kept
