"""The scores of one method on one dataset."""

import collections
import dataclasses
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from mfcn_jax.datasets.samples import Excluded, Sample
from mfcn_jax.errors import InputError
from mfcn_jax.evaluation import scores
from mfcn_jax.evaluation.verdict import Verdict


class Counts(NamedTuple):
    """All that scoring needs of one image's map.

    Attributes:
        levels: its `count_levels`.
        raw_score, score: of the whole image, before and after calibration.
        binary: whether the map held the whole numbers 0 and 1, and was read as 0 and 255.
        has_own_score: whether the localiser gave the score, and not its map.
        frames: how many pictures the image's file holds.
        digest: the image's `pixel_digest`, if it was asked for.
    """

    levels: Int[np.ndarray, "2 256"]
    raw_score: float
    score: float
    binary: bool = False
    has_own_score: bool = False
    frames: int = 1
    digest: str | None = None


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """Pixel scores are means over tampered images; authentic ones count only in `image`.

    A score that does not exist is None.

    Attributes:
        samples: the images that were scored.
        counts: from which every pixel score follows.
        raw_scores: of whole images, before calibration. By default, the peaks of `counts`.
        image_scores: the same after calibration. By default, what `verdict` makes of the raw ones.
        notes: what is doubtful in the dataset, but cost no image.
    """

    samples: list[Sample] = dataclasses.field(repr=False)
    counts: Int[np.ndarray, "images 2 256"] = dataclasses.field(repr=False)
    excluded: list[Excluded] = dataclasses.field(repr=False)
    verdict: Verdict = dataclasses.field(default_factory=Verdict, repr=False)
    protocol: dict = dataclasses.field(default_factory=dict)
    raw_scores: Float[np.ndarray, " images"] | None = dataclasses.field(default=None, repr=False)
    image_scores: Float[np.ndarray, " images"] | None = dataclasses.field(default=None, repr=False)
    notes: list[str] = dataclasses.field(default_factory=list, repr=False)

    @classmethod
    def collect(
        cls, counted: Iterable[tuple[Sample, Counts | InputError]], verdict: Verdict
    ) -> "Evaluation":
        samples, found, excluded = [], [], []
        for sample, result in counted:
            if isinstance(result, InputError):
                excluded.append(Excluded.of(sample.image, result))
            else:
                samples.append(sample)
                found.append(result._replace(levels=result.levels.astype(np.int32)))
        # Among maps with shades of grey, one of 0 and 1 is no mask: it is nearly black.
        if any(own.levels[:, 2:255].any() for own in found):
            found = [_as_dark(own, verdict) if own.binary else own for own in found]
        counts = np.array([own.levels for own in found], np.int32).reshape(-1, 2, 256)
        raw, final = np.array([(own.raw_score, own.score) for own in found]).reshape(-1, 2).T
        return cls(samples, counts, excluded, verdict, {}, raw, final)

    def only(self, images: set[str]) -> "Evaluation":
        """The same, on these images alone."""
        kept = [i for i, sample in enumerate(self.samples) if sample.image in images]
        return dataclasses.replace(
            self,
            samples=[self.samples[i] for i in kept],
            counts=self.counts[kept],
            raw_scores=self.raw[kept],
            image_scores=self.per_image["score"][kept],
        )

    @property
    def raw(self) -> Float[np.ndarray, " images"]:
        """What a verdict is fitted on."""
        return scores.peak(self.counts) if self.raw_scores is None else self.raw_scores

    @cached_property
    def labels(self) -> Bool[np.ndarray, " images"]:
        """Whether each image is tampered."""
        return np.array([sample.tampered for sample in self.samples], bool)

    @cached_property
    def per_image(self) -> dict[str, np.ndarray]:
        """Each pixel score of each image, NaN where it has none, and the image's `score`."""
        score = self.verdict.score(self.raw) if self.image_scores is None else self.image_scores
        return _in_chunks(self.counts) | {"score": score}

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

    def summary(self) -> dict:
        """What `mfcn evaluate --json` prints."""
        names = ("tampered", "authentic", "pixel", "floor", "image", "groups", "protocol")
        excluded = [entry._asdict() for entry in self.excluded]
        return {name: getattr(self, name) for name in names} | {
            "excluded": excluded,
            "notes": self.notes,
        }

    def _means(self, index: np.ndarray | list[int]) -> dict[str, float | None]:
        return {name: scores.mean(self.per_image[name][index]) for name in scores.PIXEL_SCORES}


def _as_dark(own: Counts, verdict: Verdict) -> Counts:
    """The counts of a map that was read as a mask, with its level 255 back at 1."""
    levels = own.levels.copy()
    levels[:, [1, 255]] = levels[:, [255, 1]]
    if own.has_own_score:
        return own._replace(levels=levels)
    raw = own.raw_score / 255
    return Counts(levels, raw, float(verdict.score(np.array(raw))))


def _in_chunks(counts: np.ndarray) -> dict[str, np.ndarray]:
    chunks = [scores.pixel_scores(c) for c in np.array_split(counts, len(counts) // 256 + 1)]
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
