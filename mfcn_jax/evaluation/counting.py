"""Running a predictor, or reading saved maps, over a dataset."""

import dataclasses
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from mfcn_jax.datasets.folders import BY_NAME, list_files, pair, subfolder
from mfcn_jax.datasets.samples import Sample, check_sizes
from mfcn_jax.decoding.images import displayed_size, is_image_name
from mfcn_jax.decoding.masks import read_map, to_levels
from mfcn_jax.errors import InputError
from mfcn_jax.evaluation.perturbations import Perturbation
from mfcn_jax.evaluation.scores import count_levels
from mfcn_jax.evaluation.verdict import Verdict
from mfcn_jax.parallel import alongside, attempt_each
from mfcn_jax.storage.output import RESULTS, unique_stems
from mfcn_jax.storage.paths import stem

# Maps for a stream of uint8 RGB images, in order. A stream lets a model fill its batches.
Predictor = Callable[[Iterable[np.ndarray]], Iterator[np.ndarray]]
Counted = Iterator[tuple[Sample, np.ndarray | InputError]]


def read_perturbed(
    sample: Sample, perturbations: Sequence[Perturbation] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """The sample's image, after each perturbation in turn, and its mask."""
    image, mask = sample.read()
    for perturb in perturbations:
        image = perturb(image)
    return image, mask


def count_predictions(
    samples: Sequence[Sample], predict: Predictor, perturbations: Sequence[Perturbation] = ()
) -> Counted:
    """Each sample with the `count_levels` of its predicted map, or with why it is unusable."""
    failed = []

    def images() -> Iterator[tuple[tuple[Sample, np.ndarray], np.ndarray]]:
        for sample, read in attempt_each(lambda s: read_perturbed(s, perturbations), samples):
            if isinstance(read, InputError):
                failed.append((sample, read))
            else:
                yield (sample, read[1]), read[0]

    for (sample, mask), probability in alongside(predict, images()):
        check_sizes(mask.shape, probability.shape, "map")
        yield sample, count_levels(to_levels(probability), mask)
    yield from failed


@dataclasses.dataclass(frozen=True)
class SavedMaps:
    """A folder of maps, by image path, with the verdict rule that `locate` left beside them."""

    paths: dict[str, str]
    verdict: Verdict

    @classmethod
    def find(cls, folder: str, samples: Sequence[Sample]) -> "SavedMaps":
        """Match the maps in `folder`, or in its `maps/`, to the samples by name."""
        if not os.path.isdir(folder):
            raise InputError(f"{folder} is not a folder of maps")
        folder = os.path.abspath(subfolder(folder, "maps") or folder)
        named, verdict = _read_results(os.path.dirname(folder))
        maps = {
            m
            for m in list_files(folder)
            if is_image_name(os.path.basename(m)) or m.endswith(".npz")
        }
        if named:  # Any other map is left from an earlier `locate`, perhaps with another model.
            maps &= set(named.values())
        images = [sample.image for sample in samples]
        paths = {i: named[r] for i in images if named.get(r := os.path.realpath(i)) in maps}
        left = [image for image in images if image not in paths]
        # A map that `locate` made of another file which still exists is not this image's.
        foreign = {path for image, path in named.items() if os.path.exists(image)}
        ours = dict(zip(left, unique_stems(left), strict=True))
        paths |= pair(
            left,
            sorted(maps - foreign),
            [(_in_folder, _in_folder), *BY_NAME, (ours.__getitem__, stem)],
        )[0]
        if not paths:
            raise InputError(f"no map in {folder} is named after an image of the dataset")
        return cls(paths, verdict)

    def read(self, sample: Sample) -> np.ndarray:
        """The sample's uint8 map."""
        if sample.image not in self.paths:
            raise InputError("no single map has the image's name")
        return read_map(self.paths[sample.image])

    def count(self, samples: Sequence[Sample]) -> Counted:
        """As `count_predictions`. No image is decoded."""

        def count(sample: Sample) -> np.ndarray:
            levels, size = self.read(sample), displayed_size(sample.image)
            check_sizes(size, levels.shape, "map")
            return count_levels(levels, sample.read_mask(size))

        return attempt_each(count, samples)


def _in_folder(path: str) -> str:
    return os.path.join(os.path.basename(os.path.dirname(path)), stem(path))


def _read_results(folder: str) -> tuple[dict[str, str], Verdict]:
    try:
        with open(os.path.join(folder, RESULTS), encoding="utf-8") as file:
            results = json.load(file)
        named = {
            os.path.realpath(i["path"]): os.path.join(folder, i["map"]) for i in results["images"]
        }
        return named, Verdict(**results["verdict_rule"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return {}, Verdict()  # Another tool's folder.
