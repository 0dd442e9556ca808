"""The images that benchmarks run on, which are the same on every machine."""

from pathlib import Path

import numpy as np

from mfcn_jax.augmentation.batch import Batch
from mfcn_jax.decoding.images import resize
from mfcn_jax.evaluation.perturbations import encode_jpeg
from mfcn_jax.storage.output import write_png
from mfcn_jax.workflows.demo import splice


def fixed_batch(count: int, size: tuple[int, int]) -> Batch:
    """Copies of the demo's splice, shifted so that they differ."""
    _, image, mask = splice()
    image, label = resize(image, *size), resize(mask * np.uint8(255), *size) // 128
    image, label = (np.stack([np.roll(x, 7 * i, 1) for i in range(count)]) for x in (image, label))
    return Batch(image, label, None, np.zeros(count, bool))


def write_files(folder: Path, size: tuple[int, int], count: int = 512) -> Path:
    """A dataset of JPEG images with PNG masks, for timing a pipeline from files."""
    first = fixed_batch(1, size)
    for name in "images", "masks":
        (folder / name).mkdir(parents=True)
    for index in range(count):
        image, label = (np.roll(x[0], 7 * index, 1) for x in (first.image, first.label))
        (folder / "images" / f"{index}.jpg").write_bytes(encode_jpeg(image, 90))
        write_png(folder / "masks" / f"{index}.png", label > 0)
    return folder
