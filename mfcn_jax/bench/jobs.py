"""The product's own loader, train step and inference, each as a `Job` that can be timed."""

import contextlib
import dataclasses
import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import jax
import numpy as np

from mfcn_jax.augmentation.batch import Batch
from mfcn_jax.augmentation.perturbations import window_size
from mfcn_jax.bench.timing import Job
from mfcn_jax.datasets.samples import Dataset, report_exclusions
from mfcn_jax.errors import InputError
from mfcn_jax.inference.engine import Engine
from mfcn_jax.inference.localizer import Localizer
from mfcn_jax.loader import reading
from mfcn_jax.loader.records import prepare
from mfcn_jax.loader.stream import Source, Stream, examples
from mfcn_jax.models.network import MFCN
from mfcn_jax.training.feeding import feed
from mfcn_jax.training.recipe import Recipe
from mfcn_jax.training.step import Trainer
from mfcn_jax.workflows.locate import locate


def device_job(call: Callable[[], object], images: int) -> Job:
    """The job of a `call` that returns JAX arrays, which may not be computed yet."""
    in_flight = 0 if jax.default_backend() == "cpu" else 2
    return Job(call, images, jax.block_until_ready, in_flight)


def crop_stream(recipe: Recipe, dataset: Dataset, store_bytes: int | None = None) -> Stream:
    """The crops that a run of `recipe` would read from `dataset`, with nothing held out."""
    records = prepare(dataset)
    report_exclusions(records.dataset.excluded)
    samples = [s for s in records.dataset.samples if s.tampered or recipe.use_authentic]
    if not samples:
        raise InputError(f"{dataset.path} has no tampered image to train on")
    size, source = window_size(recipe.crop, recipe.perturb), Source(records, samples, 1)
    return examples([source], size, recipe.sides, recipe.seed, store_bytes=store_bytes)


@contextlib.contextmanager
def loader_job(stream: Stream, batch_size: int, workers: int | None = None) -> Iterator[Job]:
    """The host's work alone, up to batches that are ready to send."""
    with contextlib.closing(reading.batches(stream, batch_size, workers=workers)) as batches:
        batches.wait_until_ready()
        yield Job(batches.__next__, batch_size, source=batches, ahead=batches.ahead)


def _steps(trainer: Trainer, network: MFCN, batches: Iterator[Batch], images: int) -> Job:
    state = trainer.initial_state(network)

    def step() -> jax.Array:
        nonlocal state
        state, metrics = trainer.step(state, next(batches))
        return metrics["loss"]

    return device_job(step, images)


def train_job(trainer: Trainer, network: MFCN, batch: Batch) -> Job:
    """Steps on one batch that stays on the devices. Each call returns its loss."""
    return _steps(trainer, network, itertools.repeat(trainer.shard(batch)), len(batch.image))


@contextlib.contextmanager
def pipeline_job(trainer: Trainer, network: MFCN, stream: Stream) -> Iterator[Job]:
    """Steps on the loader's batches, fed as in a run."""
    with feed(trainer, stream) as batches:
        batches.wait_until_ready()
        job = _steps(trainer, network, batches, trainer.recipe.batch_size)
        yield dataclasses.replace(job, source=batches, ahead=batches.ahead)


def inference_job(engine: Engine, images: np.ndarray) -> Job:
    """Forward passes, each with the upload of its uint8 images. Each call returns its logits."""
    job = device_job(lambda: engine.forward(images), len(images))
    # On CPU, XLA's scratch memory grows the heap during the first several calls.
    return dataclasses.replace(job, warm_up=7)


def locate_job(localizer: Localizer, files: Sequence[str], scratch: Path) -> Job:
    """Whole runs of `locate`, each into a new folder, so that none finds its work done."""

    def call() -> None:
        with tempfile.TemporaryDirectory(dir=scratch) as out:
            if failed := locate(files, out, localizer)["failed"]:
                raise InputError(failed[0]["reason"])

    return Job(call, len(files), warm_up=1)
