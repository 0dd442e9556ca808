"""A dataset's decoded pixels: from the store where it holds them, and otherwise from the records.

Both ways run the same decoding, so they give the same pixels.
"""

import functools
import hashlib

import numpy as np
from jaxtyping import UInt8

from mfcn_jax.decoding.images import pyramid
from mfcn_jax.loader.entries import at_scales, decode_for_forging, reduced_size
from mfcn_jax.loader.records import Records
from mfcn_jax.loader.store import Entry, Store, open_store

_pyramid = functools.lru_cache(4096)(pyramid)


class Decoded:
    """The images of `records` by position, at the scales of `sides`, or as photos to forge from.

    `budget` is the most bytes that a new store may take. With 0, no store is used.
    """

    def __init__(
        self, records: Records, sides: tuple[int, ...], forged: bool, budget: float | None
    ) -> None:
        self._source, self._sizes, self._sides = records.source, records.sizes, sides
        self.forged, self.store = forged, Store(None)
        if records.folder is None or budget == 0:
            return
        # Tampered images come first, because some recipes train on nothing else.
        samples = sorted(records.dataset.samples, key=lambda sample: not sample.tampered)
        costs, plan = {}, hashlib.sha256(ascii(forged).encode())
        for sample in samples:
            scales = self._scales(position := records.positions[sample.image])
            costs[position] = (4 if sample.mask else 3) * sum(h * w for h, w in scales)
            plan.update(ascii(scales).encode())
        folder = records.folder / f"store-{plan.hexdigest()[:12]}"
        origin = records.dataset.path
        self.store = open_store(folder, origin, self._entry, costs, self._sizes, budget)

    def _scales(self, position: int) -> list[tuple[int, int]]:
        height, width = self._sizes[position].tolist()
        if self.forged:
            return [reduced_size(height, width)]
        return _pyramid((height, width), self._sides)

    def _entry(self, position: int) -> Entry:
        record = self._source[position]
        if self.forged:
            return decode_for_forging(record["image"], record["mask"])
        return at_scales(record, self._scales(position))

    def photo(self, position: int) -> Entry:
        """The arguments of `ForgingPhoto`."""
        if position in self.store:
            return [self.store.array(position, number) for number in range(3)]
        return self._entry(position)

    def labelled(self, position: int, rng: np.random.Generator) -> list[UInt8[np.ndarray, "..."]]:
        """The image and its label, at a random one of the scales that inference uses."""
        scales = self._scales(position)
        level = int(rng.integers(len(scales)))
        if position in self.store:
            return [self.store.array(position, 2 * level + part) for part in (0, 1)]
        return at_scales(self._source[position], [scales[level]])
