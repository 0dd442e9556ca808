"""Timing each part of a case. `run` calls these functions in worker processes."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from mfcn_jax.bench import jobs
from mfcn_jax.bench.case import Case, Result
from mfcn_jax.bench.inputs import fixed_batch, write_files
from mfcn_jax.bench.machine import device_description, peak_memory
from mfcn_jax.bench.timing import Job, sustained
from mfcn_jax.bench.worker import out_of_memory
from mfcn_jax.datasets.folders import find_images
from mfcn_jax.datasets.opening import open_dataset
from mfcn_jax.datasets.samples import Dataset, Sample
from mfcn_jax.errors import InputError
from mfcn_jax.inference.engine import Engine, default_dtype
from mfcn_jax.inference.loading import open_model
from mfcn_jax.inference.localizer import Localizer
from mfcn_jax.loader.stream import Stream
from mfcn_jax.models.cost import forward_flop
from mfcn_jax.models.file import Model
from mfcn_jax.models.network import MFCN
from mfcn_jax.runtime.devices import jit
from mfcn_jax.runtime.process import tune_process
from mfcn_jax.storage import paths
from mfcn_jax.training.step import Trainer


def set_up() -> None:
    """Tune this process as the commands do, but have it compile everything anew."""
    tune_process()
    jax.config.update("jax_enable_compilation_cache", False)


def architecture(model: str, encoder: str | None) -> Result:
    """The recipe keys that a model file fixes."""
    network = _load_network(model, encoder)
    return {"encoder": network.encoder_name, "edge": network.edge, "lora": network.lora}


def machine() -> tuple[Result, str]:
    """The devices, and the precision that `auto` means on them."""
    return device_description(), default_dtype()


def costs(case: Case) -> Result:
    """The network's size and arithmetic, beside the most that one device does in a product."""
    network, side = _network(case), 2048 if jax.default_backend() == "cpu" else 8192
    # Random, because a GPU multiplies equal numbers faster.
    matrix = jnp.asarray(np.random.default_rng(0).standard_normal((side, side)), _dtype(case))
    product = jit(jnp.matmul)
    timing = sustained(jobs.device_job(lambda: product(matrix, matrix), 1), case.seconds / 5, 5)
    return {
        "parameters": sum(p.size for p in jax.tree.leaves(nnx.state(network, nnx.Param))),
        "flop_per_image": forward_flop(network, case.size),
        "matrix_peak_flop_per_second": 2 * side**3 / min(timing.seconds),
    }


def measure(part: str, case: Case, scratch: Path) -> Result:
    """One part's entry in the result, under its name, and the figures that come with it."""
    set_up()
    return _PARTS[part](case, scratch)


def _dtype(case: Case) -> str:
    return default_dtype() if case.recipe.precision == "auto" else case.recipe.precision


def _load_network(model: str, encoder: str | None) -> MFCN:
    if not isinstance(opened := open_model(model, encoder), Model):
        raise InputError(f"{model} is not a network, so it can be timed only with --only locate")
    return opened.network


def _network(case: Case) -> MFCN:
    if case.model:
        return _load_network(case.model, case.encoder)
    return MFCN(case.recipe.encoder, edge=case.recipe.edge, lora=case.recipe.lora)


def _timed(job: Job, case: Case, trace: str | None = None) -> Result:
    began = time.perf_counter()
    job.wait(job.call())
    first = time.perf_counter() - began
    timing = sustained(job, case.seconds, case.repeats)
    if trace and case.profile:
        with jax.profiler.trace(case.profile / trace):
            job.wait([job.call() for _ in range(2)])
    usual = job.images / timing.images_per_second
    return timing._asdict() | {"compile_seconds": max(0, first - usual)}


def _dataset(case: Case, scratch: Path) -> Dataset:
    """The user's dataset, or else files that are written once for all parts of this size."""
    if case.data:
        return open_dataset(case.data)
    os.environ["TFDS_DATA_DIR"] = str(scratch / "prepared")
    folder = scratch / "{}x{}".format(*case.size)
    if not folder.exists():
        write_files(folder.with_suffix(f".{os.getpid()}"), case.size).rename(folder)
    return open_dataset(folder)


def _reading(case: Case, stream: Stream) -> Result:
    return {"crop": case.recipe.crop, "stored_share": stream.stored}


def _loader(case: Case, scratch: Path) -> Result:
    stream = jobs.crop_stream(case.recipe, _dataset(case, scratch))
    with jobs.loader_job(stream, case.recipe.batch_size) as job:
        return {"loader": _timed(job, case) | _reading(case, stream) | {"compile_seconds": 0}}


def _train(case: Case, scratch: Path) -> Result:
    network, devices = _network(case), jax.device_count()
    unscaled = dataclasses.replace(case.recipe.perturb, scale=(1.0, 1.0))  # Keeps images whole.
    recipe = dataclasses.replace(case.recipe, perturb=unscaled)

    def on(used: int, trace: str | None = None) -> Result:
        batch = fixed_batch(recipe.batch_size // devices * used, case.size)
        return _timed(jobs.train_job(Trainer(recipe, network, used), network, batch), case, trace)

    whole, memory, scaling = on(devices, "train"), peak_memory(), {}
    for used in (2**power for power in range((devices - 1).bit_length())):
        try:
            scaling[used] = on(used)["images_per_second"]
        except jax.errors.JaxRuntimeError as error:
            if not out_of_memory(error):  # A state that is divided may not fit on fewer devices.
                raise
    scaling[devices] = whole["images_per_second"]
    return {"train": whole, "scaling": scaling, "peak_memory_bytes": memory}


def _inference(case: Case, scratch: Path) -> Result:
    network, images = (
        _network(case),
        np.asarray(fixed_batch(case.recipe.batch_size, case.size).image),
    )
    whole = _timed(jobs.inference_job(Engine(network, _dtype(case)), images), case, "inference")
    memory = peak_memory()
    one = jobs.inference_job(Engine(network, _dtype(case), 1), images[:1])
    latency = 1 / sustained(dataclasses.replace(one, in_flight=0), case.seconds / 5)[0]
    return {"inference": whole, "latency_seconds": latency, "peak_memory_bytes": memory}


def _pipeline(case: Case, scratch: Path) -> Result:
    network, stream = _network(case), jobs.crop_stream(case.recipe, _dataset(case, scratch))
    with jobs.pipeline_job(Trainer(case.recipe, network), network, stream) as job:
        return {"pipeline": _timed(job, case, "pipeline") | _reading(case, stream)}


def _locate(case: Case, scratch: Path) -> Result:
    recipe = case.recipe
    if case.model:
        localizer = Localizer.load(case.model, encoder=case.encoder, precision=recipe.precision)
    else:
        model = Model(_network(case), recipe.sides, recipe.mirror)
        localizer = Localizer(model, precision=recipe.precision)
    with _photos(case, scratch) as files:
        job = jobs.locate_job(localizer, files, scratch)
        return {"locate": _timed(job, case) | {"photos": len(files)}}


@contextlib.contextmanager
def _photos(case: Case, scratch: Path) -> Iterator[list[str]]:
    """Local copies of one batch of photos, evenly spaced through the dataset or folder."""
    try:
        samples = _dataset(case, scratch).samples
    except InputError:
        if not case.data:
            raise
        samples = [Sample(file, False) for file in find_images([case.data])[0]]
    folder, files = scratch / f"photos-{os.getpid()}", []
    paths.make_folder(folder)
    for number in range(case.recipe.batch_size):
        sample = samples[number * len(samples) // case.recipe.batch_size]
        files.append(paths.join(folder, f"{number}-{paths.name(sample.image)}"))
        paths.write_bytes(files[-1], sample.image_bytes())
    yield files
    paths.remove_tree(folder)


_PARTS: dict[str, Callable[[Case, Path], Result]] = {
    "loader": _loader,
    "train": _train,
    "inference": _inference,
    "pipeline": _pipeline,
    "locate": _locate,
}
