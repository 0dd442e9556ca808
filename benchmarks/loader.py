"""The loader against a PyTorch DataLoader, timed in turns: `python -m benchmarks.loader --data D`.

Every side cuts random crops of the tampered images and their masks, and batches them as uint8.
With `--growth`, it times preparing the dataset and ten times as much instead.
"""

import argparse
import contextlib
import dataclasses
import itertools
import math
import os
import resource
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import sides
from mfcn_jax.bench.machine import peak_host_memory, stamp
from mfcn_jax.bench.timing import Job
from mfcn_jax.bench.worker import Worker, resources
from mfcn_jax.datasets.opening import open_dataset
from mfcn_jax.datasets.samples import Dataset, report_exclusions
from mfcn_jax.parallel import cores
from mfcn_jax.report.tables import Table
from mfcn_jax.storage import paths
from mfcn_jax.storage.output import write_json

PEER, STORE, ONE_CORE = "DataLoader", "store", "store, on one core"
DEMAND = 8 * 5000  # Crops a second, for eight H100s.
_HOST_ONLY = {"JAX_PLATFORMS": "cpu"}


def _recipe(crop: int, batch: int):
    from mfcn_jax import Recipe

    return dataclasses.replace(Recipe.load("mfcn"), crop=crop, batch_size=batch)


def prepare(dataset: Dataset, crop: int) -> tuple[float, int, float]:
    """The seconds and the peak bytes of preparing, and the share of images in the store."""
    from mfcn_jax.bench.jobs import crop_stream

    began = time.perf_counter()
    stored = crop_stream(_recipe(crop, 1), dataset).stored
    helpers = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    return time.perf_counter() - began, max(peak_host_memory(), helpers), stored


def set_up(side: str, workers: int | None, dataset: Dataset, crop: int, batch: int) -> None:
    """Start one side's loader in this worker."""
    from mfcn_jax.runtime.process import tune_process

    if side == ONE_CORE:  # The loader's own processes inherit this.
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    tune_process()
    if side == PEER:
        from benchmarks import torch_data

        batches = torch_data.batches(dataset.samples, _recipe(crop, batch), augment=False)
        job = Job(batches.__next__, batch, source=batches, ahead=torch_data.ahead())
    else:
        from mfcn_jax.bench import jobs

        stream = jobs.crop_stream(_recipe(crop, batch), dataset, None if STORE in side else 0)
        job = resources.enter_context(jobs.loader_job(stream, batch, workers))
    for _ in range(job.ahead):  # Until every one of its processes has started.
        job.call()
    sides.hold(job)


def compare(dataset: Dataset, crop: int, batch: int, options: argparse.Namespace) -> dict:
    """Each side's crops a second in every round."""
    workers = {PEER: None, STORE: None}
    if hasattr(os, "sched_setaffinity"):
        workers[ONE_CORE] = 0
    counts = [] if options.quick else [0, 1, 2]
    workers |= {f"decoding, workers: {count}": count for count in sorted({*counts, cores()})}
    speeds = {side: [] for side in workers}
    with contextlib.ExitStack() as stack:
        started = {s: stack.enter_context(contextlib.closing(Worker(_HOST_ONLY))) for s in workers}
        for side, worker in started.items():
            worker.start(set_up, side, workers[side], dataset, crop, batch)
        for worker in started.values():
            worker.result()
        for _, (side, worker) in itertools.product(range(options.rounds), started.items()):
            speeds[side].append(worker.call(sides.take_turn, options.seconds).images_per_second)
    return speeds


def describe(speeds: dict[str, list[float]]) -> str:
    """A table of the sides, and what follows from it. Ratios are medians over the rounds."""

    def ratio(side: str, other: str) -> float:
        return round(float(np.median(np.divide(speeds[side], speeds[other]))), 2)

    means = {side: statistics.harmonic_mean(x) for side, x in speeds.items()}
    rows = [
        [side, round(means[side]), f"{min(x):.0f} to {max(x):.0f}", f"{ratio(side, PEER):.2f}"]
        for side, x in speeds.items()
    ]
    text = Table(["", "crops/s", "rounds", f"x {PEER}"], rows).markdown()
    one, two = (f"decoding, workers: {count}" for count in (1, 2))
    text += "\n"
    if one in speeds and two in speeds:
        text += f"Decoding, two workers give {ratio(two, one)} times one.\n"
    for_a_core = {
        STORE: means.get(ONE_CORE, means[STORE] / cores()),
        "decoding": means[f"decoding, workers: {cores()}"] / cores(),
        PEER: means[PEER] / cores(),
    }
    needed = (f"{side} {math.ceil(DEMAND / speed)}" for side, speed in for_a_core.items())
    return text + f"Cores for {DEMAND:,} crops/s, if they add up: {', '.join(needed)}.\n"


def multiplied(dataset: Dataset, times: int, folder: Path) -> Dataset:
    """So many copies of each image. Bytes after a file's end make each copy's content its own."""
    folder.mkdir()
    samples = []
    for number, (_, sample) in enumerate(itertools.product(range(times), dataset.samples)):
        copy = folder / f"{number}-{paths.name(sample.image)}"
        copy.write_bytes(sample.image_bytes() + number.to_bytes(8))
        samples.append(sample._replace(image=str(copy)))
    return dataclasses.replace(dataset, path=str(folder), samples=samples)


def growth(dataset: Dataset, crop: int, batch: int, seconds: float) -> list[dict]:
    """Preparing and reading at the dataset's size and at ten times that, each from nothing."""
    rows = []
    for times in 1, 10:
        with tempfile.TemporaryDirectory() as scratch:
            copies, prepared = multiplied(dataset, times, Path(scratch, "in")), Path(scratch, "out")
            with contextlib.closing(
                Worker(_HOST_ONLY | {"TFDS_DATA_DIR": str(prepared)})
            ) as worker:
                taken, memory, stored = worker.call(prepare, copies, crop)
                worker.call(set_up, STORE, None, copies, crop, batch)
                speed = worker.call(sides.take_turn, seconds).images_per_second
            size = sum(file.stat().st_size for file in prepared.rglob("*") if file.is_file())
        row = {"images": len(copies), "preparing, s": taken, "peak memory, GiB": memory / 2**30}
        rows.append(row | {"disk, GiB": size / 2**30, "stored": stored, "crops/s": round(speed)})
    return rows


def _tampered_files(data: str | None, scratch: str) -> Dataset:
    """The tampered samples that prove usable, so that every side reads the same ones."""
    from mfcn_jax.bench.inputs import write_files
    from mfcn_jax.loader import records

    dataset = open_dataset(data or write_files(Path(scratch, "files"), (256, 384)))
    tampered = dataclasses.replace(dataset, samples=[s for s in dataset.samples if s.tampered])
    usable = records.prepare(tampered).dataset
    report_exclusions(usable.excluded)
    return dataclasses.replace(usable, excluded=[])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a dataset; by default, files made from the demo's photos")
    parser.add_argument("--crop", nargs="+", type=int, default=[256])
    parser.add_argument("--batch", nargs="+", type=int, default=[32])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2, help="the shortest window")
    parser.add_argument("--quick", action="store_true", help="decode only on every core")
    parser.add_argument("--growth", action="store_true", help="time preparing at 1 and 10 times")
    parser.add_argument("--out", type=Path, help="a JSON file, written as each case ends")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TFDS_DATA_DIR"] = scratch
        with contextlib.closing(Worker(_HOST_ONLY)) as worker:
            dataset = worker.call(_tampered_files, options.data, scratch)
        report = stamp() | {"data": options.data, "cores": cores(), "cases": []}
        for crop, batch in itertools.product(options.crop, options.batch):
            print(f"{dataset.name}: {len(dataset)} images, crop {crop}, batch {batch}\n")
            if options.growth:
                rows = found = growth(dataset, crop, batch, options.seconds)
                text = Table(list(rows[0]), [list(row.values()) for row in rows]).markdown()
            else:
                with contextlib.closing(Worker(_HOST_ONLY)) as worker:
                    *_, stored = worker.call(prepare, dataset, crop)
                found = compare(dataset, crop, batch, options)
                text = describe(found) + f"The store holds {stored:.0%} of the images.\n"
            print(text, flush=True)
            report["cases"].append({"crop": crop, "batch": batch, "results": found})
            if options.out:
                write_json(options.out, report)


if __name__ == "__main__":
    main()
