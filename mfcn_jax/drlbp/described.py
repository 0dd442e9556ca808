"""A dataset's features, computed once for the protocol and all its controls."""

import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float32, Int, Shaped
from sklearn.base import clone

from mfcn_jax.datasets.identity import families, pixel_digest
from mfcn_jax.datasets.samples import Dataset, Excluded, Sample
from mfcn_jax.datasets.splits import host_of
from mfcn_jax.decoding.headers import header_features
from mfcn_jax.drlbp.descriptor import DWTDRLBP
from mfcn_jax.errors import InputError
from mfcn_jax.parallel import attempt_each
from mfcn_jax.terminal import track

REENCODED = 90  # The JPEG quality at which every image is re-encoded, to hide how it was saved.


class Facts(NamedTuple):
    """What is known of one image, besides its features."""

    sample: Sample
    header: dict[str, float | str]
    digest: str  # Of its pixels.
    picture: str  # The digest of its pixels without any border.
    frame: int
    frames: int


@dataclasses.dataclass(frozen=True)
class Described:
    """`features` holds an array for each JPEG quality, and under None for the files as they are."""

    facts: list[Facts]
    features: dict[int | None, Float32[np.ndarray, "images features"]]
    excluded: list[Excluded]

    @property
    def labels(self) -> Int[np.ndarray, " images"]:
        return np.array([image.sample.tampered for image in self.facts], int)

    @functools.cached_property
    def pictures(self) -> Int[np.ndarray, " images"]:
        """For each image, the index of the first that shows the same picture."""
        return np.array(families([[image.picture] for image in self.facts]), int)

    @functools.cached_property
    def hosts(self) -> Shaped[np.ndarray, " images"]:
        """A name that is equal for images that share a host photo or are the same picture."""
        hosts = [host_of(image.sample) for image in self.facts]
        keys = [[host, (image.picture,)] for host, image in zip(hosts, self.facts, strict=True)]
        return np.array(hosts)[families(keys)]


def describe(dataset: Dataset, descriptor: DWTDRLBP, qualities: Sequence[int | None]) -> Described:
    """Describe each image at each of `qualities`. Unreadable and grey ones are left out."""
    descriptors = [
        clone(descriptor).set_params(jpeg_quality=quality).fit() for quality in qualities
    ]
    features = np.empty((len(qualities), len(dataset), descriptor.n_features), np.float32)
    facts: list[Facts] = []
    excluded = list(dataset.excluded)

    def read(sample: Sample) -> tuple[list[np.ndarray], Facts]:
        photo = sample.read_photo()
        rows = [each.describe_colour(photo) for each in descriptors]
        digest = pixel_digest(photo.pixels)
        picture = digest if photo.interior is photo.pixels else pixel_digest(photo.interior)
        sized, header = _with_size(sample, photo.pixels.shape[:2]), header_features(sample.image)
        return rows, Facts(sized, header, digest, picture, photo.frame, photo.frames)

    results = attempt_each(read, dataset.samples, pixels=Sample.pixel_count)
    for sample, result in track(results, "Describing", len(dataset)):
        if isinstance(result, InputError):
            excluded.append(Excluded.of(sample.image, result))
        else:
            features[:, len(facts)] = result[0]
            facts.append(result[1])
    return Described(facts, dict(zip(qualities, features[:, : len(facts)], strict=True)), excluded)


def _with_size(sample: Sample, shape: tuple[int, ...]) -> Sample:
    """Where the dataset does not say how large the region is, its mask may."""
    if sample.mask and "size" not in sample.traits:
        with contextlib.suppress(InputError):  # DWT-DRLBP itself needs no mask.
            share = sample.read_mask(shape).mean()
            size = "small" if share < 0.05 else "medium" if share < 0.2 else "large"
            return sample._replace(traits={**sample.traits, "size": size})
    return sample


def combine(parts: Sequence[Described]) -> Described:
    """Several datasets as one."""
    return Described(
        [image for part in parts for image in part.facts],
        {q: np.concatenate([part.features[q] for part in parts]) for q in parts[0].features},
        [entry for part in parts for entry in part.excluded],
    )
