"""Getting batches to the devices before the step needs them."""

import contextlib
from collections.abc import Iterator

import jax

from mfcn_jax.augmentation.batch import Batch
from mfcn_jax.loader.reading import Batches, batches
from mfcn_jax.loader.stream import Stream
from mfcn_jax.parallel import cores
from mfcn_jax.runtime.devices import platform_of
from mfcn_jax.training.step import Trainer


class Feed(Iterator[Batch]):
    """Batches on the devices. `ahead` is how many may be ready before they are asked for.

    On a GPU an upload starts only after the steps that were sent before it. So the next batch is
    sent before this one is handed to its step, and travels while that step runs.
    """

    def __init__(self, trainer: Trainer, source: Batches) -> None:
        self._uploads = map(trainer.shard, source)
        self._next: Batch | None = None
        self.ahead, self.wait_until_ready = source.ahead + 1, source.wait_until_ready

    def __next__(self) -> Batch:
        batch, self._next = self._next or next(self._uploads), next(self._uploads)
        return batch


def default_workers(trainer: Trainer, stream: Stream) -> int:
    """As many processes as the devices can use, with a core left for the one that drives them."""
    stored = stream.stored == 1
    if platform_of(trainer.mesh) == "cpu":
        return 0 if stored else min(cores(), 8)
    per_device = 4 if stored and not stream.forging else 16
    return max(1, min(cores() - 1, per_device * jax.local_device_count()))


@contextlib.contextmanager
def feed(
    trainer: Trainer, stream: Stream, start: int = 0, workers: int | None = None
) -> Iterator[Feed]:
    """The batches of `trainer`'s recipe from step `start` on, read by `workers` processes."""
    workers = default_workers(trainer, stream) if workers is None else workers
    with contextlib.closing(batches(stream, trainer.recipe.batch_size, start, workers)) as source:
        yield Feed(trainer, source)
