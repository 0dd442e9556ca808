"""A dataset's features, computed once for the protocol and all its controls."""

import contextlib
import dataclasses
from collections.abc import Sequence

import numpy as np
from sklearn.base import clone

from mfcn_jax.datasets.samples import Dataset, Excluded, Sample
from mfcn_jax.datasets.splits import host_of
from mfcn_jax.decoding.headers import header_features
from mfcn_jax.decoding.masks import read_mask
from mfcn_jax.drlbp.descriptor import DWTDRLBP
from mfcn_jax.errors import InputError
from mfcn_jax.parallel import attempt_each
from mfcn_jax.terminal import track

ALIKE = 90  # The JPEG quality at which every image is saved alike.


@dataclasses.dataclass(frozen=True)
class Described:
    """`features` holds one (images, features) array for each JPEG quality, or None for as it is."""

    samples: list[Sample]
    features: dict[int | None, np.ndarray]
    headers: list[dict[str, float | str]]
    excluded: list[Excluded]

    @property
    def labels(self) -> np.ndarray:
        return np.array([sample.tampered for sample in self.samples], int)

    @property
    def hosts(self) -> np.ndarray:
        return np.array([host_of(sample) for sample in self.samples])


def describe(dataset: Dataset, descriptor: DWTDRLBP, qualities: Sequence[int | None]) -> Described:
    """Describe each image after saving it at each of `qualities`. Unreadable ones are left out."""
    descriptors = [
        clone(descriptor).set_params(jpeg_quality=quality).fit() for quality in qualities
    ]
    features = np.empty((len(qualities), len(dataset), descriptor.n_features), np.float32)
    samples: list[Sample] = []
    headers, excluded = [], list(dataset.excluded)

    def read(sample: Sample) -> tuple[list[np.ndarray], dict[str, float | str], Sample]:
        rows = [each.describe(sample.image) for each in descriptors]
        return rows, header_features(sample.image), _with_size(sample)

    for sample, result in track(attempt_each(read, dataset.samples), "Describing", len(dataset)):
        if isinstance(result, InputError):
            excluded.append(Excluded.of(sample.image, result))
        else:
            features[:, len(samples)] = result[0]
            headers.append(result[1])
            samples.append(result[2])
    return Described(
        samples, dict(zip(qualities, features[:, : len(samples)], strict=True)), headers, excluded
    )


def _with_size(sample: Sample) -> Sample:
    """Where the dataset does not say how large the region is, its mask may."""
    if sample.mask and "size" not in sample.traits:
        with contextlib.suppress(InputError):
            share = read_mask(sample.mask, sample.rule).mean()
            size = "small" if share < 0.05 else "medium" if share < 0.2 else "large"
            return sample._replace(traits={**sample.traits, "size": size})
    return sample


def combine(parts: Sequence[Described]) -> Described:
    """Several datasets as one."""
    return Described(
        [sample for part in parts for sample in part.samples],
        {q: np.concatenate([part.features[q] for part in parts]) for q in parts[0].features},
        [header for part in parts for header in part.headers],
        [entry for part in parts for entry in part.excluded],
    )
