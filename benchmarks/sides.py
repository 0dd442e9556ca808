"""The sides of a comparison. Each lives in a `Worker`, where the functions below are called.

So sides share no heap and no threads, and all are timed by `mfcn bench`'s rule.
"""

import dataclasses
import itertools
import time
from typing import NamedTuple

import numpy as np

from mfcn_jax.bench.timing import Job, Timing, sustained
from mfcn_jax.bench.worker import resources

OURS, STOCK, EAGER, COMPILED = "mfcn-jax", "stock Flax", "PyTorch eager", "PyTorch compiled"
ON_DEVICE = "PyTorch compiled, augmenting on the device"
GRAPH = ", CUDA graph"  # After a side's name: the same process, replaying its work as one graph.

_job: Job
_peer = None


class Case(NamedTuple):
    """`task` is train, inference, input (files to batch) or pipeline (files to update)."""

    recipe: str
    task: str
    size: tuple[int, int]
    batch: int
    precision: str

    @property
    def from_files(self) -> bool:
        return self.task in ("input", "pipeline")


def environment(side: str) -> dict[str, str]:
    """JAX would take three quarters of a GPU in each process, also where it only makes weights."""
    if side in (OURS, STOCK):
        return {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    return {"JAX_PLATFORMS": "cpu"}


def hold(job: Job) -> None:
    """Make `job` the one that `take_turn` times."""
    global _job
    _job = job


def set_up(side: str, case: Case, data: str, gpu: bool) -> tuple[np.ndarray | None, float]:
    """Build and compile this side. Returns its first loss or logits, and the seconds it took."""
    global _peer
    from mfcn_jax import MFCN, Recipe, open_dataset
    from mfcn_jax.augmentation.settings import Perturb
    from mfcn_jax.bench.inputs import fixed_batch
    from mfcn_jax.runtime import process

    began = time.perf_counter()
    if side == OURS:
        process.tune_process()
    elif side != STOCK and not gpu:
        process.keep_freed_memory()  # PyTorch gains from it too.
    # Every side crops tampered images, at their own scale.
    same = {"batch_size": case.batch, "precision": case.precision, "use_authentic": False}
    recipe = dataclasses.replace(Recipe.load(case.recipe), sides=(), **same)
    if case.from_files:
        inputs = open_dataset(data)
    else:
        inputs = fixed_batch(case.batch, case.size)
        recipe = dataclasses.replace(recipe, perturb=Perturb(flip=0.0))
    network = MFCN(recipe.encoder, edge=recipe.edge)
    if side in (OURS, STOCK):
        hold(_jax_job(side, case, recipe, network, inputs))
        first = _job.wait(_job.call())
    else:
        from benchmarks.torch_side import TorchSide

        device, on_device = "cuda" if gpu else "cpu", side == ON_DEVICE
        _peer = TorchSide(case, recipe, network, inputs, device, side != EAGER, on_device)
        hold(_peer.job())
        first = _peer.first_output()
    return None if case.from_files else np.asarray(first), time.perf_counter() - began


def _jax_job(side, case, recipe, network, inputs) -> Job:
    from mfcn_jax.bench import jobs
    from mfcn_jax.inference.engine import Engine
    from mfcn_jax.runtime.devices import jit
    from mfcn_jax.training.feeding import feed
    from mfcn_jax.training.step import Trainer

    if side == STOCK:
        from benchmarks.stock_flax import make_stock

        network = make_stock(network, case.precision)
    if case.task == "inference":
        return jobs.inference_job(Engine(network, case.precision, 1), inputs.image)
    trainer = Trainer(recipe, network, 1)
    if case.task == "train":
        return jobs.train_job(trainer, network, inputs)
    stream = jobs.crop_stream(recipe, inputs)
    if case.task == "pipeline":
        return resources.enter_context(jobs.pipeline_job(trainer, network, stream))
    batches = resources.enter_context(feed(trainer, stream))
    augment, steps = jit(trainer.examples), itertools.count()
    job = jobs.device_job(lambda: augment(next(batches), np.int32(next(steps))), case.batch)
    return dataclasses.replace(job, source=batches, ahead=batches.ahead)


def tune(side: str) -> np.ndarray | None:
    """What a side must do with the GPU to itself. Returns a CUDA graph's logits, if it has any."""
    if _peer is None:
        return None
    return _peer.capture() if side.endswith(GRAPH) else _peer.choose_algorithms()


def take_turn(seconds: float) -> Timing:
    """Time one window, then wait while the queues fill, so as not to disturb the next side."""
    timing = sustained(_job, seconds)
    time.sleep(0.1 + min(3, _job.ahead * _job.images / timing.images_per_second))
    return timing
