"""Telling pictures apart by what they show, whatever their files are called."""

import hashlib
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from jaxtyping import UInt8


def pixel_digest(image: UInt8[np.ndarray, "h w 3"]) -> str:
    """The same for every file that decodes to these pixels, and for no other."""
    digest = hashlib.sha256(ascii(image.shape).encode())
    digest.update(np.ascontiguousarray(image).data)
    return digest.hexdigest()[:32]


def families(keys: Sequence[Iterable[Hashable]]) -> list[int]:
    """For each item, the first item that it is linked to through any chain of shared keys.

    With a host photo's name and a `pixel_digest` as keys, a family is what a split keeps together.
    """
    parent = list(range(len(keys)))

    def root(item: int) -> int:
        while parent[item] != item:
            parent[item] = parent[parent[item]]
            item = parent[item]
        return item

    first: dict[Hashable, int] = {}
    for item, own in enumerate(keys):
        for key in own:
            low, high = sorted((root(item), root(first.setdefault(key, item))))
            parent[high] = low
    return [root(item) for item in range(len(keys))]
