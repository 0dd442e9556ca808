"""Folder layouts. Each reader returns the dataset in `root`, or None if its layout is another."""

import json
import os

from mfcn_jax.datasets.folders import list_images, pair, pair_folders, subfolder
from mfcn_jax.datasets.manifests import read_rows
from mfcn_jax.datasets.samples import Dataset, Sample
from mfcn_jax.decoding.masks import BLACK, GREEN
from mfcn_jax.errors import InputError
from mfcn_jax.storage.paths import stem

_SPLICE = {"kind": "splice"}
_AUTHENTIC = ("authentic", "Au", "real", "original", "pristine")
_TAMPERED = ("images", "image", "tampered", "Tp", "Sp", "spliced", "forged", "fake")
_MASKS = ("masks", "mask", "Gt", "groundtruth")
NIMBLE_TABLE = os.path.join("reference", "manipulation", "NC2016-manipulation-ref.csv")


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
    table = os.path.join(root, NIMBLE_TABLE)
    if not os.path.isfile(table):
        return None
    header, *rows = [row for _, row in read_rows(table)] or [[]]
    samples = []
    try:
        for row in (dict(zip(header, cells, strict=True)) for cells in rows):
            tampered, notes = row["isTarget"] == "Y", json.loads(row["AnalysisJSON"])
            mask = os.path.join(root, row["MaskFName"]) if tampered and row["MaskFName"] else None
            traits = {"set": notes["set"], "post-processing": notes["postprocessing"]}
            # Probes that share a mask are one forgery, with and without post-processing.
            image, group = os.path.join(root, row["ImgFName"]), mask and stem(mask)
            samples.append(Sample(image, tampered, mask, BLACK, group, traits))
    except (KeyError, ValueError) as error:
        raise InputError(f"{table} is not the Nimble 2016 reference table: {error}") from error
    return Dataset(root, "Nimble 2016", samples)


def read_plain(root: str) -> Dataset | None:
    """`images/` with `masks/`, `Tp/` with `Gt/`, or `tampered/` and `authentic/`."""
    tampered, masks, authentic = (subfolder(root, *n) for n in (_TAMPERED, _MASKS, _AUTHENTIC))
    unlabelled = tampered and os.path.basename(tampered).lower().startswith("image") and not masks
    if not (tampered or authentic) or (unlabelled and not authentic):
        return None
    images = list_images(tampered)
    pairs, excluded = pair_folders((tampered, images), (masks, list_images(masks)))
    samples = [Sample(image, True, pairs.get(image)) for image in images]
    samples += [Sample(image, False) for image in list_images(authentic)]
    return Dataset(root, "folders", samples, excluded)
