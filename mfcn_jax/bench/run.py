"""Timing a recipe's train step, its inference, and its whole pipeline from files."""

import contextlib
import dataclasses
import itertools
import math
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from mfcn_jax.augmentation.batch import Batch
from mfcn_jax.augmentation.perturbations import window_size
from mfcn_jax.bench.inputs import fixed_batch, write_files
from mfcn_jax.bench.machine import device_description, peak_memory
from mfcn_jax.datasets.opening import open_dataset
from mfcn_jax.inference.engine import Engine
from mfcn_jax.loader import stream as loader
from mfcn_jax.loader.records import prepare
from mfcn_jax.models.cost import convolution_flop
from mfcn_jax.models.network import MFCN
from mfcn_jax.runtime.devices import jit
from mfcn_jax.runtime.process import tune_process
from mfcn_jax.storage.provenance import versions
from mfcn_jax.training.recipe import Recipe
from mfcn_jax.training.recipe_file import flatten
from mfcn_jax.training.step import Trainer

Job = Callable[[], Any]
FORMAT = 1
_WARM_UP = 2


def train_job(trainer: Trainer, network: MFCN, batches: Iterator[Batch]) -> Job:
    """Each call is one step on the next batch, and returns its metrics."""
    state = trainer.initial_state(network)

    def step() -> Any:
        nonlocal state
        state, metrics = trainer.step(state, next(batches))
        return metrics

    return step


def _measure(job: Job, images: int, repeats: int, trace: Path | None = None) -> dict[str, Any]:
    """Each timing is a burst of calls of at least 0.1 s, which ends when the devices are done."""

    def timed(calls: int) -> float:
        began = time.perf_counter()
        for _ in range(calls):
            result = job()
        jax.block_until_ready(result)
        return (time.perf_counter() - began) / calls

    first = timed(1)
    calls = math.ceil(0.1 / min(timed(1) for _ in range(_WARM_UP)))
    seconds = [timed(calls) for _ in range(repeats)]
    if trace:
        with jax.profiler.trace(trace):
            timed(2)
    low, median, high = (images / np.percentile(seconds, [75, 50, 25])).tolist()
    return {
        "images_per_second": median,
        "quartiles": [low, high],
        "compile_seconds": max(0, first - images / median),
        "seconds": seconds,
        "calls_per_timing": calls,
    }


def _pipeline(recipe: Recipe, network: MFCN, size: tuple[int, int], repeats: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        records = prepare(open_dataset(write_files(Path(folder, "files"), size)), Path(folder))
        source = loader.Source(records, records.dataset.samples, 1)
        stream = loader.examples(
            [source], window_size(recipe.crop, recipe.perturb), recipe.sides, 0
        )
        with contextlib.closing(loader.batches(stream, recipe.batch_size)) as batches:
            job = train_job(Trainer(recipe, network), network, batches)
            began = time.perf_counter()
            jax.block_until_ready(job())
            first = time.perf_counter() - began
            # Batches that were read ahead during compilation would flatter the loader.
            for _ in range(loader.read_ahead()):
                job()
            result = _measure(job, recipe.batch_size, repeats)
    step = recipe.batch_size / result["images_per_second"]
    return result | {"compile_seconds": max(0, first - step), "crop": recipe.crop}


def _matrix_peak(dtype: str) -> float:
    side = 2048 if jax.default_backend() == "cpu" else 8192
    matrix, product = jnp.ones((side, side), dtype), jit(jnp.matmul)
    return 2 * side**3 / min(_measure(lambda: product(matrix, matrix), 1, 5)["seconds"])


def bench(
    recipe: Recipe, size: tuple[int, int], repeats: int = 7, profile: Path | None = None
) -> dict[str, Any]:
    """What `mfcn bench --json` prints. Weights are random, and the compilation cache is off."""
    tune_process()
    jax.config.update("jax_enable_compilation_cache", False)
    count, devices = recipe.batch_size, jax.device_count()
    recipe.check_devices(devices)
    network = MFCN(recipe.encoder, edge=recipe.edge)
    whole = dataclasses.replace(
        recipe, perturb=dataclasses.replace(recipe.perturb, scale=(1.0, 1.0))
    )

    def training(used: int, trace: Path | None = None) -> dict[str, Any]:
        trainer, images = Trainer(whole, network, used), count // devices * used
        job = train_job(
            trainer, network, itertools.repeat(trainer.shard(fixed_batch(images, size)))
        )
        return _measure(job, images, repeats, trace)

    def inference(used: int, images: int, trace: Path | None = None) -> dict[str, Any]:
        engine, pixels = Engine(network, dtype, used), np.asarray(fixed_batch(images, size).image)
        return _measure(lambda: engine.forward(pixels), images, repeats, trace)

    dtype, flop = Trainer(recipe, network).dtype, convolution_flop(network, size)
    train = training(devices, profile and profile / "train")
    infer = inference(devices, count, profile and profile / "inference")
    fewer = [2**power for power in range(devices.bit_length()) if 2**power < devices]
    scaling = {used: training(used)["images_per_second"] for used in fewer}
    memory = peak_memory()
    return {
        "format": FORMAT,
        "train": train | {"flop_per_second": 3 * flop * train["images_per_second"]},
        "inference": infer | {"flop_per_second": flop * infer["images_per_second"]},
        "pipeline": _pipeline(recipe, network, size, repeats),
        "latency_seconds": 1 / (infer if count == 1 else inference(1, 1))["images_per_second"],
        "scaling": scaling | {devices: train["images_per_second"]},
        "peak_memory_bytes": memory,
        "parameters": sum(p.size for p in jax.tree.leaves(nnx.state(network, nnx.Param))),
        "flop_per_image": flop,
        "matrix_peak_flop_per_second": _matrix_peak(dtype),
        "settings": {
            "encoder": recipe.encoder,
            "recipe": flatten(recipe),
            "size": size,
            "batch_size": count,
            "precision": dtype,
            "warm_up_calls": _WARM_UP,
            "xla_flags": os.environ.get("XLA_FLAGS", ""),
        },
        "device": device_description(),
        "versions": versions("jaxlib", "optax", "grain"),
    }
