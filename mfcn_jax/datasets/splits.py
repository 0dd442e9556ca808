"""Holding out validation data without letting a picture, or a host photo, fall on both sides."""

import collections
import hashlib
from collections.abc import Collection, Sequence

from mfcn_jax.datasets.samples import Sample
from mfcn_jax.storage.paths import stem

TRAIN, VALIDATION = "train.csv", "validation.csv"  # In a run's folder.


def host_of(sample: Sample) -> str:
    """The name of the sample's host photo: its own, if the dataset does not say."""
    return sample.group or stem(sample.image)


def held_out_hosts(
    hosts: Sequence[str], tampered: Sequence[bool], share: float, barred: Collection[str] = ()
) -> set[str]:
    """Hosts that hold at most `share` of the tampered images, and as much of all the others.

    The choice depends on their names alone, so runs with different seeds share one split.

    Args:
        hosts, tampered: of each image.
        barred: hosts that may not be held out.
    """
    sizes = collections.Counter(hosts)
    forged = {host for host, label in zip(hosts, tampered, strict=True) if label}
    held = set()
    for group in forged, set(sizes) - forged:
        room = int(share * sum(sizes[host] for host in group) + 0.5)
        for host in sorted(group, key=lambda h: hashlib.sha256(ascii(h).encode()).digest())[:-1]:
            if sizes[host] <= room and host not in barred:
                held.add(host)
                room -= sizes[host]
    return held
