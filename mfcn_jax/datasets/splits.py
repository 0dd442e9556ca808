"""Holding out validation data without letting a host photo fall on both sides."""

import collections
import hashlib
from collections.abc import Sequence

from mfcn_jax.datasets.samples import Sample
from mfcn_jax.storage.paths import stem

TRAIN, VALIDATION = "train.csv", "validation.csv"  # In a run's folder.


def host_of(sample: Sample) -> str:
    """The name of the sample's host photo: its own, if the dataset does not say."""
    return sample.group or stem(sample.image)


def held_out_hosts(samples: Sequence[Sample], share: float) -> set[str]:
    """Hosts that hold at most `share` of the tampered images, and as much of all the others.

    The choice depends on their names alone, so runs with different seeds share one split.
    """
    sizes = collections.Counter(map(host_of, samples))
    forged = {host_of(sample) for sample in samples if sample.tampered}
    held = set()
    for hosts in forged, set(sizes) - forged:
        room = int(share * sum(sizes[host] for host in hosts) + 0.5)
        for host in sorted(hosts, key=lambda h: hashlib.sha256(ascii(h).encode()).digest())[:-1]:
            if sizes[host] <= room:
                held.add(host)
                room -= sizes[host]
    return held
