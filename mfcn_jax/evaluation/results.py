"""The scores of one method on one dataset."""

import collections
import dataclasses
from functools import cached_property
from typing import Any

import numpy as np

from mfcn_jax.datasets.samples import Excluded, Sample
from mfcn_jax.errors import InputError
from mfcn_jax.evaluation import scores
from mfcn_jax.evaluation.counting import Counted
from mfcn_jax.evaluation.verdict import Verdict


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """Pixel scores are means over tampered images; authentic ones count only in `image`.

    A score that does not exist is None.

    Attributes:
        samples: the images that were scored.
        counts: (images, 2, 256), from which every score follows.
    """

    samples: list[Sample] = dataclasses.field(repr=False)
    counts: np.ndarray = dataclasses.field(repr=False)
    excluded: list[Excluded] = dataclasses.field(repr=False)
    verdict: Verdict = dataclasses.field(default_factory=Verdict, repr=False)
    protocol: dict[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def collect(cls, counted: Counted) -> "Evaluation":
        samples, counts, excluded = [], [], []
        for sample, result in counted:
            if isinstance(result, InputError):
                excluded.append(Excluded.of(sample.image, result))
            else:
                samples.append(sample)
                counts.append(result.astype(np.int32))
        return cls(samples, np.array(counts, np.int32).reshape(-1, 2, 256), excluded)

    def only(self, images: set[str]) -> "Evaluation":
        """The same, on these images alone."""
        kept = [i for i, sample in enumerate(self.samples) if sample.image in images]
        samples = [self.samples[i] for i in kept]
        return dataclasses.replace(self, samples=samples, counts=self.counts[kept])

    @cached_property
    def labels(self) -> np.ndarray:
        """Whether each image is tampered."""
        return np.array([sample.tampered for sample in self.samples], bool)

    @cached_property
    def per_image(self) -> dict[str, np.ndarray]:
        """Each pixel score of each image, NaN where it has none, and the image's `score`."""
        return _in_chunks(self.counts) | {"score": self.verdict.score(scores.peak(self.counts))}

    @property
    def tampered(self) -> int:
        return int(self.labels.sum())

    @property
    def authentic(self) -> int:
        return len(self.samples) - self.tampered

    @property
    def pixel(self) -> dict[str, float | None]:
        return self._means(self.labels)

    @cached_property
    def floor(self) -> dict[str, float | None]:
        """What calling every pixel spliced scores."""
        floors = _in_chunks(scores.floor_counts(self.counts))
        return {name: scores.mean(values) for name, values in floors.items()}

    @property
    def image(self) -> dict[str, float | None]:
        score = self.per_image["score"]
        flagged = (score >= self.verdict.threshold).astype(float)
        return {
            "auc": scores.image_auc(score[self.labels], score[~self.labels]),
            "tpr": scores.mean(flagged[self.labels]),
            "fpr": scores.mean(flagged[~self.labels]),
        }

    @property
    def groups(self) -> dict[str, dict[str, dict[str, float | None]]]:
        """Pixel scores by trait and value, such as `groups["kind"]["splice"]`."""
        members: dict[str, dict[str, list[int]]] = collections.defaultdict(dict)
        for index in np.flatnonzero(self.labels).tolist():
            for trait, value in self.samples[index].traits.items():
                members[trait].setdefault(value, []).append(index)
        return {
            trait: {v: {"tampered": len(i), **self._means(i)} for v, i in sorted(values.items())}
            for trait, values in members.items()
        }

    def summary(self) -> dict[str, Any]:
        """What `mfcn evaluate --json` prints."""
        names = ("tampered", "authentic", "pixel", "floor", "image", "groups", "protocol")
        excluded = [entry._asdict() for entry in self.excluded]
        return {name: getattr(self, name) for name in names} | {"excluded": excluded}

    def _means(self, index: Any) -> dict[str, float | None]:
        return {name: scores.mean(self.per_image[name][index]) for name in scores.PIXEL_SCORES}


def _in_chunks(counts: np.ndarray) -> dict[str, np.ndarray]:
    chunks = [scores.pixel_scores(c) for c in np.array_split(counts, len(counts) // 256 + 1)]
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
