"""One side of a comparison, in a process of its own, so that sides share no heap and no threads."""

import dataclasses
import gc
import itertools
import math
import os
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

OURS, STOCK, EAGER, COMPILED = "mfcn-jax", "stock Flax", "PyTorch eager", "PyTorch compiled"
ON_DEVICE = "PyTorch compiled, augmenting on the device"


class Case(NamedTuple):
    """`task` is train, inference, input (files to batch) or pipeline (files to update)."""

    recipe: str
    task: str
    size: tuple[int, int]
    batch: int


def _ours(side, case, recipe, network, batch, files):
    import jax

    from mfcn_jax.bench.run import train_job
    from mfcn_jax.inference.engine import Engine, default_dtype
    from mfcn_jax.loader import stream as loader
    from mfcn_jax.loader.records import prepare
    from mfcn_jax.runtime.devices import jit
    from mfcn_jax.training.step import Trainer

    if side == STOCK:
        from benchmarks.stock_flax import make_stock

        network = make_stock(network, default_dtype())
    if case.task == "inference":
        network.eval()
        engine = Engine(network, devices=1)
        return lambda: engine.forward(batch.image), jax.block_until_ready
    trainer = Trainer(recipe, network, devices=1)
    if case.task == "train":
        batches = itertools.repeat(trainer.shard(batch))
    else:
        records = prepare(files, Path(files.path).parent)
        stream = loader.examples([loader.Source(records, files.samples, 1)], recipe.crop, (), 0)
        batches = loader.batches(stream, case.batch)
    if case.task == "input":
        examples, steps = jit(trainer.examples), itertools.count()
        return lambda: examples(
            trainer.shard(next(batches)), np.int32(next(steps))
        ), jax.block_until_ready
    step = train_job(trainer, network, batches)
    return lambda: step()["loss"], jax.block_until_ready


def _theirs(side, case, recipe, network, batch, files):
    import torch

    from benchmarks import torch_data
    from benchmarks.torch_twin import TorchMFCN, torch_loss
    from mfcn_jax.training.loss import targets_of

    gpu = torch.cuda.is_available()
    device, wait = ("cuda", lambda _: torch.cuda.synchronize()) if gpu else ("cpu", lambda _: None)
    torch.backends.cudnn.benchmark = True
    torch.compiler.reset()

    def tuned(function, **options):
        return (
            function if side == EAGER else torch.compile(function, dynamic=False, options=options)
        )

    if case.task == "input":
        return torch_data.batches(files.samples, recipe).__next__, wait
    model, images = TorchMFCN(network).to(device), torch.from_numpy(batch.image)
    precision = torch.autocast(device, torch.bfloat16, enabled=gpu)
    if case.task == "inference":
        forward = torch.no_grad()(precision(tuned(model.fold(), freezing=True)))
        return lambda: forward(images.to(device)), wait
    settings = {"lr": recipe.learning_rate, "weight_decay": recipe.weight_decay, "fused": True}
    if recipe.optimizer == "sgd":
        optimizer = torch.optim.SGD(model.parameters(), momentum=recipe.momentum, **settings)
    else:
        optimizer = torch.optim.AdamW(model.parameters(), **settings)
    weights = torch.ones(2, 2, device=device)
    objective = precision(tuned(lambda x, y: torch_loss(model(x), y.float(), weights, recipe.dice)))
    augment = tuned(torch_data.DeviceAugmenter(recipe).to(device)) if side == ON_DEVICE else None
    if case.task == "train":
        targets = np.array(targets_of(batch.label, True, recipe.edge_width)[0])
        batches = itertools.repeat((images.to(device), torch.from_numpy(targets).to(device)))
    else:
        batches = torch_data.batches(files.samples, recipe, augment is None)

    def step():
        pair = [part.to(device, non_blocking=True) for part in next(batches)]
        optimizer.zero_grad()
        loss = objective(*(augment(*pair) if augment else pair))
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step, wait


def serve(side: str, pipe, files: str) -> None:
    """For a `Case`, set up and answer with the first output. For "time", answer with seconds."""
    in_jax = side in (OURS, STOCK)
    os.environ |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} if in_jax else {"JAX_PLATFORMS": "cpu"}

    from mfcn_jax import MFCN, Recipe, open_dataset
    from mfcn_jax.augmentation.settings import Perturb
    from mfcn_jax.bench.inputs import fixed_batch
    from mfcn_jax.runtime import process as runtime

    if side == OURS:
        runtime.tune_process()
    elif side != STOCK:
        runtime.keep_freed_memory()  # PyTorch gains from it too.

    def timed(calls: int) -> float:
        began = time.perf_counter()
        for _ in range(calls):
            result = job()
        wait(result)
        return (time.perf_counter() - began) / calls

    calls = 1
    while case := pipe.recv():
        if case == "time":
            pipe.send(timed(calls))
            continue
        job = None
        gc.collect()
        runtime.release_freed_memory()
        if case == "rest":
            pipe.send(None)
            continue
        recipe = dataclasses.replace(Recipe.load(case.recipe), batch_size=case.batch)
        from_files = case.task in ("input", "pipeline")
        if not from_files:
            recipe = dataclasses.replace(recipe, perturb=Perturb(flip=0.0))
        inputs = (
            recipe,
            MFCN(recipe.encoder),
            fixed_batch(case.batch, case.size),
            open_dataset(files),
        )
        job, wait = (_ours if in_jax else _theirs)(side, case, *inputs)
        first = job()
        first = None if from_files else np.asarray(first if in_jax else first.cpu())
        if case.task == "inference":
            timed(7)  # For its first calls with a large batch, XLA's scratch memory grows the heap.
        # A timing from files is long, so that the batches read ahead count for little.
        calls = 100 if case.task == "input" else 30 if from_files else math.ceil(0.5 / timed(1))
        pipe.send(first)
