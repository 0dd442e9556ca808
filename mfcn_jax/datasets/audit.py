"""Checking a dataset for unusable files, duplicates, and headers that reveal the label."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mfcn_jax.datasets.identity import pixel_digest
from mfcn_jax.datasets.samples import Dataset, Excluded, Sample
from mfcn_jax.decoding.headers import (
    gives_label_away,
    header_accuracy,
    header_features,
    majority_share,
)
from mfcn_jax.errors import InputError
from mfcn_jax.parallel import attempt_each
from mfcn_jax.storage.record import Json
from mfcn_jax.terminal import track


class _Seen(NamedTuple):
    sample: Sample
    dataset: str
    pixels: str  # Their digest.
    thumbnail: np.ndarray
    header: dict[str, float | str]
    empty_mask: bool
    frames: int


def audit(datasets: Sequence[Dataset]) -> Json:
    """Decode every file. Returns what `mfcn data audit --json` prints."""
    seen: list[_Seen] = []
    excluded: list[Excluded] = []
    summaries = []
    for dataset in datasets:
        own, left_out = [], list(dataset.excluded)
        results = attempt_each(
            partial(_inspect, dataset=dataset.path), dataset.samples, pixels=Sample.pixel_count
        )
        for sample, result in track(results, "Reading", len(dataset)):
            if isinstance(result, InputError):
                left_out.append(Excluded.of(sample.image, result))
            else:
                own.append(result)
        if not own:
            raise InputError(f"{dataset.path} has no usable image: {left_out[0].reason}")
        rules = sorted({entry.sample.rule for entry in own if entry.sample.mask})
        about = {"path": dataset.path, "layout": dataset.layout, "mask_rules": rules}
        summaries.append(about | _summary(own))
        seen, excluded = seen + own, excluded + left_out
    duplicates = _sharing((entry.pixels, entry.sample.image) for entry in seen)
    return (_summary(seen) if len(datasets) > 1 else summaries[0]) | {
        "datasets": summaries,
        "excluded": [entry._asdict() for entry in excluded],
        "empty_masks": [entry.sample.image for entry in seen if entry.empty_mask],
        "notes": [note for dataset in datasets for note in dataset.notes],
        "several_frames": [entry.sample.image for entry in seen if entry.frames > 1],
        "duplicates": list(duplicates),
        "shared_hosts": [list(pair) for pair in sorted(set(_shared_hosts(seen)))],
    }


def _inspect(sample: Sample, dataset: str) -> _Seen:
    photo = sample.read_photo()
    image, mask = photo.pixels, sample.read_mask(photo.pixels.shape[:2])
    thumbnail = Image.fromarray(image).convert("L").resize((12, 12), Image.Resampling.BOX)
    digest = pixel_digest(image)
    empty = sample.mask is not None and not mask.any()
    header = header_features(sample.image)
    return _Seen(
        sample, dataset, digest, np.asarray(thumbnail, np.int16), header, empty, photo.frames
    )


def _summary(seen: list[_Seen]) -> dict[str, Any]:
    labels = np.array([entry.sample.tampered for entry in seen])
    accuracy, guessing = (
        header_accuracy([entry.header for entry in seen], labels),
        majority_share(labels),
    )
    leaks = gives_label_away(accuracy, guessing)
    return {
        "tampered": int(labels.sum()),
        "authentic": int((~labels).sum()),
        "header_only": {"accuracy": accuracy, "guessing": guessing, "gives_label_away": leaks},
    }


def _sharing(pairs: Iterable[tuple[Any, Any]]) -> Iterator[list[Any]]:
    groups = collections.defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return (group for group in groups.values() if len(group) > 1)


def _shared_hosts(seen: list[_Seen]) -> Iterator[tuple[str, str]]:
    """Pairs of images from two datasets that name one host, or that mostly look the same."""

    def keys(entry: _Seen) -> Iterator[Any]:
        if entry.sample.group:
            yield entry.sample.group
        # A splice leaves most quarters as they were, so one of them is likely to match.
        quarters = entry.thumbnail.reshape(2, 6, 2, 6).swapaxes(1, 2).reshape(4, 6, 6)
        for index, quarter in enumerate(quarters):
            if quarter.std() > 4:
                yield index, np.packbits(quarter > np.median(quarter)).tobytes()

    for group in _sharing((key, entry) for entry in seen for key in keys(entry)):
        by_dataset = collections.defaultdict(list)
        for entry in group:
            by_dataset[entry.dataset].append(entry)
        for first, second in itertools.combinations(by_dataset.values(), 2):
            for a, b in itertools.product(first[:20], second[:20]):
                named = a.sample.group and a.sample.group == b.sample.group
                if named or np.percentile(abs(a.thumbnail - b.thumbnail), 70) <= 1:
                    yield a.sample.image, b.sample.image
