"""Folder layouts. Each reader returns the dataset in `root`, or None if its layout is another."""

import json
import re

from mfcn_jax.datasets.folders import (
    Pairing,
    images_in,
    list_images,
    mask_folders,
    pair,
    pair_folders,
    pair_in_turn,
    subfolder,
    subfolders,
)
from mfcn_jax.datasets.polarity import with_known_rules
from mfcn_jax.datasets.samples import Dataset, Sample
from mfcn_jax.datasets.tables import read_rows
from mfcn_jax.decoding.masks import BLACK, GREEN
from mfcn_jax.errors import InputError
from mfcn_jax.storage import paths
from mfcn_jax.storage.paths import stem

_SPLICE = {"kind": "splice"}
_AUTHENTIC = ("authentic", "Au", "real", "original", "pristine")
_IMAGES = ("images", "image")
_TAMPERED = ("tampered", "Tp", "Sp", "spliced", "forged", "fake")
_MASKS = ("masks", "mask", "Gt", "groundtruth")
NIMBLE_TABLE = "reference/manipulation/NC2016-manipulation-ref.csv"
# What the published archives hold beside the images and masks that the papers use.
EXTRAS = re.compile(
    r"/4cam_auth/edgemask/|_edgemask_(3|old)|_old\.|/(world|reference/\w+/mask)/NC2016_"
)


def read_columbia(root: str) -> Dataset | None:
    spliced = subfolder(root, "4cam_splc")
    if spliced is None:
        return None
    images = list_images(spliced, deep=False)
    masks = [
        m for m in list_images(subfolder(spliced, "edgemask")) if stem(m).endswith("_edgemask")
    ]
    pairs, excluded = pair(images, masks, [(stem, lambda m: stem(m).removesuffix("_edgemask"))])
    samples = [Sample(image, True, pairs.get(image), GREEN, traits=_SPLICE) for image in images]
    samples += [Sample(i, False) for i in list_images(subfolder(root, "4cam_auth"), deep=False)]
    return Dataset(root, "Columbia", samples, excluded)


def read_carvalho(root: str) -> Dataset | None:
    folder = subfolder(root, "DSO-1")
    if folder is None:
        return None
    images = list_images(folder)
    spliced = [image for image in images if stem(image).startswith("splicing")]
    pairs, excluded = pair(spliced, list_images(subfolder(root, "DSO-1-Fake-Images-Masks")))
    samples = [Sample(image, True, pairs.get(image), BLACK, traits=_SPLICE) for image in spliced]
    samples += [Sample(image, False) for image in images if stem(image).startswith("normal")]
    return Dataset(root, "Carvalho", samples, excluded)


def read_nimble(root: str) -> Dataset | None:
    table = paths.join(root, NIMBLE_TABLE)
    if not paths.is_file(table):
        return None
    header, *rows = read_rows(table) or [[]]
    samples = []
    try:
        for row in (dict(zip(header, cells, strict=True)) for cells in rows):
            tampered, notes = row["isTarget"] == "Y", json.loads(row["AnalysisJSON"])
            mask = paths.join(root, row["MaskFName"]) if tampered and row["MaskFName"] else None
            traits = {"set": notes["set"], "post-processing": notes["postprocessing"]}
            # Probes that share a mask are one forgery, with and without post-processing.
            image, group = paths.join(root, row["ImgFName"]), mask and stem(mask)
            samples.append(Sample(image, tampered, mask, BLACK, group, traits))
    except (KeyError, ValueError, TypeError) as error:
        raise InputError(f"{table} is not the Nimble 2016 reference table: {error}") from error
    return Dataset(root, "Nimble 2016", samples)


def read_plain(root: str) -> Dataset | None:
    """`images/` with `masks/`, `Tp/` with `Gt/`, or `tampered/` and `authentic/`."""
    masks, authentic = mask_folders(root, *_MASKS), subfolders(root, *_AUTHENTIC)
    named, unnamed = subfolders(root, *_TAMPERED), subfolders(root, *_IMAGES)
    # `images/` says nothing of a label: masks do, or an `authentic/` that it stands against.
    tampered = unnamed + named if masks or (authentic and not named) else named
    if not (tampered or authentic):
        return None
    images = [image for folder in tampered for image in list_images(folder)]

    def pair_with(left: list[str], folder: str) -> Pairing:
        files = list_images(folder)
        # `masks/forged/a.png` belongs to `forged/a.png`, and not to `spliced/a.png`.
        if len(tampered) > 1 and subfolders(folder, *map(paths.name, tampered)):
            return pair_folders((root, left), (folder, files))
        return (
            pair_folders((tampered[0], left), (folder, files))
            if len(tampered) == 1
            else pair(left, files)
        )

    pairs, excluded = pair_in_turn(images, masks, pair_with)
    samples = with_known_rules([Sample(image, True, pairs.get(image)) for image in images], set())
    samples += [Sample(image, False) for image in images_in(root, *_AUTHENTIC)]
    return Dataset(root, "folders", samples, excluded)
