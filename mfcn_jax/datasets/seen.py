"""What a model has seen, by content, so that a score on its own training data can be exposed."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import UInt64

from mfcn_jax.datasets.identity import pixel_digest
from mfcn_jax.datasets.manifests import read_manifest
from mfcn_jax.datasets.samples import Sample
from mfcn_jax.datasets.splits import TRAIN, VALIDATION, host_of
from mfcn_jax.errors import InputError
from mfcn_jax.parallel import attempt_each
from mfcn_jax.storage import paths

Known = tuple[Sample, str]  # A sample and its `pixel_digest`.
Seen = dict[str, UInt64[np.ndarray, " n"]]
"""Sorted hashes of `images` and `validation` (their pixels), and of `hosts` and `groups` (names).

The key `incomplete` marks a model that started from one whose training data are unknown.
"""

_INCOMPLETE = "incomplete"


def _hashes(texts: Iterable[str | None]) -> UInt64[np.ndarray, " n"]:
    digests = (hashlib.blake2b(ascii(text).encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8")


def seen_in(trained: Sequence[Known], validated: Sequence[Known] = ()) -> Seen:
    """The record of a run that trained on some images, and fitted thresholds on others."""
    texts = {
        "images": [digest for _, digest in trained],
        "hosts": [host_of(sample) for sample, _ in trained],
        "groups": [sample.group for sample, _ in trained if sample.group],
        "validation": [digest for _, digest in validated],
    }
    return {name: np.unique(_hashes(own)) for name, own in texts.items()}


def unknown_past() -> Seen:
    """The record to inherit from a model that has none."""
    return seen_in([]) | {_INCOMPLETE: np.ones(1, np.uint64)}


def merged(first: Seen, second: Seen) -> Seen:
    """What a model has seen that was trained from another."""
    both = {name: np.union1d(first[name], second[name]) for name in first.keys() & second.keys()}
    return first | second | both


def trained_on(seen: Seen, digests: Sequence[str]) -> list[bool]:
    """For each `pixel_digest`, whether the model was trained on that picture."""
    return np.isin(_hashes(digests), seen["images"]).tolist()


def count_seen(seen: Seen | None, known: Sequence[Known]) -> dict[str, int] | None:
    """How many of these images a model trained on, saw the host of, and fitted thresholds on.

    None means unknown. Where `complete` is false the counts are lower bounds, because the model
    started from one whose training data are unknown.
    """
    if seen is None:
        return None
    pixels, hosts = _hashes(d for _, d in known), _hashes(host_of(s) for s, _ in known)
    images = np.isin(pixels, seen["images"])
    # Two file names that are merely equal, such as 0001, show no common host.
    grouped = np.array([bool(sample.group) for sample, _ in known], bool)
    related = np.where(grouped, np.isin(hosts, seen["hosts"]), np.isin(hosts, seen["groups"]))
    counts = {
        "images": int(images.sum()),
        "same_host": int((images | related).sum()),
        "validation": int(np.isin(pixels, seen["validation"]).sum()),
    }
    if _INCOMPLETE not in seen:
        return counts
    return counts | {"complete": False} if any(counts.values()) else None


def seen_by_lists(run: str) -> Seen | None:
    """For a model file without a record: that of its run's lists, if their images are all there.

    A list does not say what the run started from, so the record is incomplete.
    """
    sides: list[list[Known]] = []
    for name in TRAIN, VALIDATION:
        if not paths.exists(listing := paths.join(run, name)):
            return None
        sides.append([])
        try:
            samples = read_manifest(listing).samples
        except InputError:
            return None
        for sample, digest in attempt_each(lambda s: pixel_digest(s.read()[0]), samples):
            if isinstance(digest, InputError):
                return None
            sides[-1].append((sample, digest))
    return merged(seen_in(*sides), unknown_past())
