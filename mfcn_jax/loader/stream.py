"""The endless stream of batches, a pure function of the seed and the step."""

import dataclasses
import sys
from collections.abc import Sequence
from typing import Any

import grain
import jax
import numpy as np

from mfcn_jax.augmentation.batch import Batch
from mfcn_jax.datasets.samples import Sample
from mfcn_jax.decoding.images import read_image
from mfcn_jax.decoding.masks import read_mask
from mfcn_jax.loader.photos import Photo, choose_donor, forging_example
from mfcn_jax.loader.records import Records
from mfcn_jax.loader.windows import labelled_window
from mfcn_jax.parallel import cores

_DECODED_BYTES = 1 << 30


@dataclasses.dataclass(frozen=True)
class Source:
    """Samples to train on, and their share of the stream. `forged` ones are untouched photos."""

    records: Records
    samples: list[Sample]
    weight: float
    forged: bool = False


def examples(
    sources: Sequence[Source], size: int, sides: tuple[int, ...], seed: int, objects: float = 0
) -> grain.MapDataset:
    """Single examples of `size` pixels a side. Each source is shuffled anew for every epoch.

    `objects` is the chance that a window to forge from is laid around an outlined object.
    """
    forging = any(source.forged for source in sources)

    decoded: dict[str, Photo] = {}
    room = _DECODED_BYTES

    def photo(source: Source, sample: Sample) -> Photo:
        """Decoding takes longer than forging, so the photos that fit stay in memory."""
        nonlocal room
        if (found := decoded.get(sample.image)) is None:
            record = source.records.read(sample)
            found = Photo(record["image"], record["mask"])
            if room > 0:
                decoded[sample.image], room = found, room - found.nbytes
        return found

    def example(drawn: tuple[int, int], rng: np.random.Generator) -> Batch:
        source, index = sources[drawn[0]], drawn[1]
        sample = source.samples[index]
        if source.forged:
            donor = photo(source, source.samples[choose_donor(index, len(source.samples), rng)])
            return forging_example(photo(source, sample), donor, size, objects, rng)
        record = source.records.read(sample)
        image = read_image(record["image"])
        mask = (
            read_mask(record["mask"], sample.rule)
            if sample.mask
            else np.zeros(image.shape[:2], bool)
        )
        image, label = labelled_window(image, mask, size, sides, rng)
        return Batch(
            image, label, np.zeros((size, size, 4), np.uint8) if forging else None, np.False_
        )

    streams = [
        grain.MapDataset.source([(index, i) for i in range(len(source.samples))])
        .shuffle(seed)
        .repeat()
        for index, source in enumerate(sources)
    ]
    mixed = grain.MapDataset.mix(streams, [source.weight for source in sources])
    return mixed.random_map(example, seed=seed)


def read_ahead() -> int:
    """How many batches are read at once, each in a thread."""
    return min(cores(), 16)


def batches(stream: grain.MapDataset, batch_size: int, start: int = 0) -> Any:
    """An iterator of this host's part of every batch from step `start` on, read ahead in threads.

    The whole batch is the same however many hosts share it. Close the iterator after use.
    """
    own = batch_size // jax.process_count()
    offset = own * jax.process_index()

    def batch(step: int) -> Batch:
        first = step * batch_size + offset
        return jax.tree.map(
            lambda *parts: np.stack(parts), *(stream[first + i] for i in range(own))
        )

    steps = grain.MapDataset.range(start, sys.maxsize // (2 * batch_size)).map(batch)
    return iter(steps.to_iter_dataset(grain.ReadOptions(read_ahead(), read_ahead())))
