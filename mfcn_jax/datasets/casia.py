"""CASIA v1.0 and v2.0, whose file names say how each forgery was made."""

import os
import re

from mfcn_jax.datasets.folders import (
    bare_stem,
    images_in,
    list_images,
    mask_folders,
    pair,
    pair_in_turn,
)
from mfcn_jax.datasets.samples import Dataset, Sample
from mfcn_jax.storage.paths import stem

_TAMPERED = re.compile(
    r"(?:Sp|Tp)_(?P<source>[DS])_(?P<transform>[A-Z]{3})_(?P<region>[A-Z])_(?:(?P<after>[A-Z])_)?"
    r"(?P<host>[a-z]{3}\d+)_"
)
_AUTHENTIC = re.compile(r"Au_([a-z]{3})_(\d+)")
_TRANSFORMS = {"C": "rotated", "R": "resized", "D": "deformed"}
_SHAPES = {"A": "arbitrary", "C": "circle", "R": "rectangle", "T": "triangle"}
_SIZES = {"S": "small", "M": "medium", "L": "large"}
_AFTER = {"B": "blurred", "N": "none", "O": "other"}
_MASK_FOLDERS = (
    "CASIA 1.0 groundtruth",
    "CASIA 2 Groundtruth",
    "Gt",
    "groundtruth",
    "masks",
    "mask",
)


def read_casia(root: str) -> Dataset | None:
    """The dataset in `root`, or None if its layout is another."""
    images = images_in(root, "Tp", "Sp", "CM")
    if not any(_TAMPERED.match(stem(image)) for image in images):
        return None
    # The masks' authors corrected many names. The trailing id, though not unique, finds those.
    pairs, excluded = pair_in_turn(
        images,
        mask_folders(root, *_MASK_FOLDERS),
        lambda left, folder: pair(left, list_images(folder), [(stem, bare_stem), (_id, _id)]),
    )
    samples = [_describe(image, pairs.get(image)) for image in images]
    for image in images_in(root, "Au"):
        name = _AUTHENTIC.match(stem(image))
        samples.append(Sample(image, False, group=name and "".join(name.groups())))
    version = 2 if any("size" in sample.traits for sample in samples) else 1
    return Dataset(root, f"CASIA v{version}", samples, excluded)


def named_sources(image: str) -> list[str]:
    """The groups of the two photos that a tampered image's name mentions."""
    return re.findall(r"(?<=_)[a-z]{3}\d+", stem(image))


def _id(path: str) -> str:
    return re.split(r"[_.]", bare_stem(path))[-1]


def _describe(image: str, mask: str | None) -> Sample:
    # The mask's name is the corrected one: some images have host and donor swapped.
    name = _TAMPERED.match(stem(mask or image))
    if name is None:
        return Sample(image, True, mask)
    folder = os.path.basename(os.path.dirname(mask or ""))
    copied = folder == "CM" if folder in ("CM", "Sp") else name["source"] == "S"
    steps = [word for letter, word in _TRANSFORMS.items() if letter in name["transform"]]
    traits = {"kind": "copy-move" if copied else "splice", "transform": "+".join(steps) or "none"}
    if name["after"]:
        traits["size"] = _SIZES.get(name["region"], "other")
        traits["post-processing"] = _AFTER.get(name["after"], "other")
    else:
        traits["shape"] = _SHAPES.get(name["region"], "other")
    return Sample(image, True, mask, group=name["host"], traits=traits)
