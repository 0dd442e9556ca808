"""The images that benchmarks run on, which are the same on every machine."""

from pathlib import Path

import numpy as np

from mfcn_jax.augmentation.batch import Batch
from mfcn_jax.decoding.images import resize
from mfcn_jax.evaluation.perturbations import encode_jpeg
from mfcn_jax.storage.output import write_bytes, write_png
from mfcn_jax.workflows.demo import splice

_SHIFT = 7  # Pixels between one copy and the next: no multiple of a JPEG block or a stride.
_PIXELS = 512 * 256 * 384  # In a written dataset, unless a count is given.


def _resized_splice(size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    _, image, mask = splice()
    return resize(image, *size), resize(mask * np.uint8(255), *size) // 128


def fixed_batch(count: int, size: tuple[int, int]) -> Batch:
    """Copies of the demo's splice, shifted so that they differ."""
    image, label = _resized_splice(size)
    # Allocated at once, so that a batch that cannot fit fails at once.
    images, labels = np.empty((count, *size, 3), np.uint8), np.empty((count, *size), np.uint8)
    for index in range(count):
        images[index], labels[index] = (np.roll(x, _SHIFT * index, 1) for x in (image, label))
    return Batch(images, labels, None, np.zeros(count, bool))


def write_files(folder: Path, size: tuple[int, int], count: int | None = None) -> Path:
    """The same copies as a dataset of JPEG images with PNG masks: 512, or fewer if large."""
    count = count or min(512, max(8, _PIXELS // (size[0] * size[1])))
    pair = _resized_splice(size)
    for name in "images", "masks":
        (folder / name).mkdir(parents=True)
    for index in range(count):
        image, label = (np.roll(x, (index // size[1], _SHIFT * index), (0, 1)) for x in pair)
        write_bytes(folder / "images" / f"{index}.jpg", encode_jpeg(image, 90))
        write_png(folder / "masks" / f"{index}.png", label > 0)
    return folder
