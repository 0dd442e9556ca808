"""The endless stream of examples, a pure function of the seed and of each example's number."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence

import grain
import numpy as np
from jaxtyping import Int

from mfcn_jax.augmentation.batch import Batch
from mfcn_jax.datasets.samples import Sample
from mfcn_jax.loader.decoded import Decoded
from mfcn_jax.loader.photos import ForgingPhoto, choose_donor, forging_example
from mfcn_jax.loader.records import Records
from mfcn_jax.loader.windows import cut_window

# Grain shuffles by enciphering an index until it falls in range, which for 10 samples takes 2 ms.
_FEW = 4096


@dataclasses.dataclass(frozen=True)
class Source:
    """Samples to train on, and their share of the stream. `forged` ones are untouched photos."""

    records: Records
    samples: list[Sample]
    weight: float
    forged: bool = False


@functools.lru_cache(64)
def _permutation(count: int, seed: int, epoch: int) -> list[int]:
    return np.random.default_rng([seed, epoch]).permutation(count).tolist()


@dataclasses.dataclass(frozen=True)
class Stream:
    """Squares of `size` pixels from several sources. It can be sent to another process.

    Attributes:
        positions: for each source, the records that are drawn from.
        objects: the chance that a window to forge from is laid around an outlined object.
        grain_order: whether even small sources are in Grain's order, as in runs of format 1.
    """

    decoded: list[Decoded]
    positions: list[Int[np.ndarray, " samples"]]
    weights: list[float]
    size: int
    seed: int
    objects: float
    grain_order: bool

    @property
    def forging(self) -> bool:
        return any(decoded.forged for decoded in self.decoded)

    @property
    def stored(self) -> float:
        """The share of the samples that need no decoding."""
        pairs = zip(self.decoded, self.positions, strict=True)
        return float(np.mean([p in decoded.store for decoded, own in pairs for p in own.tolist()]))

    def _shuffled(self, source: int) -> grain.MapDataset:
        """Endless pairs of `source` and an index into its samples, in a new order each epoch."""
        count, seed = len(self.positions[source]), self.seed
        if count >= _FEW or self.grain_order:
            return grain.MapDataset.range(count).shuffle(seed).repeat().map(lambda i: (source, i))
        draws = grain.MapDataset.range(sys.maxsize)
        return draws.map(lambda i: (source, _permutation(count, seed, i // count)[i % count]))

    def writer(self) -> Callable[[int, Batch, range], None]:
        """A function, for one thread, to fill rows of a batch that starts at example `first`."""
        streams = [self._shuffled(source) for source in range(len(self.decoded))]
        mixed = grain.MapDataset.mix(streams, self.weights)
        # Grain lends a generator only for the length of a call, so the example is written in it.
        target: list[tuple[Batch, int]] = []
        written = mixed.random_map(
            lambda drawn, rng: self._write_one(drawn, rng, *target.pop()), seed=self.seed
        )

        def write(first: int, batch: Batch, rows: range) -> None:
            for row in rows:
                target.append((batch, row))
                written[first + row]

        return write

    def _write_one(
        self, drawn: tuple[int, int], rng: np.random.Generator, batch: Batch, row: int
    ) -> None:
        source, index = drawn
        decoded, positions = self.decoded[source], self.positions[source]
        batch.forged[row] = decoded.forged
        if decoded.forged and batch.donor is not None:
            pair = index, choose_donor(index, len(positions), rng)
            host, donor = (ForgingPhoto(*decoded.photo(positions.item(i))) for i in pair)
            example = forging_example(host, donor, self.size, self.objects, rng)
            batch.image[row], batch.label[row], batch.donor[row], _ = example
            return
        image, label = decoded.labelled(positions.item(index), rng)
        cut_window(image, label, rng, batch.image[row], batch.label[row])
        if batch.donor is not None:
            batch.donor[row] = 0


def examples(
    sources: Sequence[Source],
    size: int,
    sides: tuple[int, ...],
    seed: int,
    objects: float = 0,
    store_bytes: float | None = None,
    grain_order: bool = False,
) -> Stream:
    """The stream of these sources. Their stores are built now, each of `store_bytes` at most."""
    decoded = [Decoded(source.records, sides, source.forged, store_bytes) for source in sources]
    positions = [np.array([s.records.positions[x.image] for x in s.samples]) for s in sources]
    weights = [source.weight for source in sources]
    return Stream(decoded, positions, weights, size, seed, objects, grain_order)
