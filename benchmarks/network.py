"""The networks against PyTorch and stock Flax, timed in turns: `python -m benchmarks.network`.

On CPU every size and batch runs against eager PyTorch, and the first size at the last batch also
against compiled PyTorch and stock Flax. On a GPU only that case runs, in bfloat16.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import os
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.sides import COMPILED, EAGER, ON_DEVICE, OURS, STOCK, Case, serve
from mfcn_jax.report.plots import bar_plot
from mfcn_jax.report.tables import Table
from mfcn_jax.storage.output import write_bytes, write_json, write_text
from mfcn_jax.storage.provenance import versions
from mfcn_jax.terminal import notice


@contextlib.contextmanager
def workers(files: Path):
    """A function that sends a message to some sides, and returns their answers."""
    context, started = multiprocessing.get_context("spawn"), {}

    def ask(sides, message):
        for side in sides:
            if side not in started:
                ours, theirs = context.Pipe()
                process = context.Process(target=serve, args=(side, theirs, str(files)))
                process.start()
                theirs.close()
                started[side] = ours, process
            started[side][0].send(message)
        return {side: started[side][0].recv() for side in sides}

    try:
        yield ask
    finally:
        for pipe, process in started.values():
            with contextlib.suppress(OSError):
                pipe.send(None)
            process.join(30)
            process.kill()


def measure(ask, case: Case, sides: list[str], rounds: int, tolerance: float) -> dict:
    ours, errors, seconds = ask([OURS, sides[1]], case), {}, {}
    for peer in sides[1:]:  # One at a time, because the large network fills the memory.
        output = (ours if peer in ours else ask([peer], case))[peer]
        if output is not None:
            errors[peer] = float(abs(output - ours[OURS]).max() / abs(output).max())
            if not errors[peer] < tolerance:
                raise SystemExit(f"{peer} disagrees with {OURS} by {errors[peer]:.1e} in {case}")
        seconds[peer] = {OURS: [], peer: []}
        for _, side in itertools.product(range(rounds), [OURS, peer]):
            time.sleep(
                2 if case.task == "pipeline" else 0.2
            )  # Until the other side's threads rest.
            seconds[peer][side].append(ask([side], "time")[side])
        ask([peer], "rest")
    ask([OURS], "rest")
    # Ratios are taken within each round, so that a machine whose speed drifts favours no side.
    ratios = {peer: np.divide(pair[peer], pair[OURS]) for peer, pair in seconds.items()}
    times = {peer: pair[peer] for peer, pair in seconds.items()}
    times[OURS] = [each for pair in seconds.values() for each in pair[OURS]]
    return case._asdict() | {
        "images_per_second": {side: case.batch / np.median(t) for side, t in times.items()},
        "ratios": {side: np.percentile(r, [50, 25, 75]).tolist() for side, r in ratios.items()},
        "relative_errors": errors,
        "seconds": seconds,
    }


def plan(options, gpu: bool):
    sizes = [tuple(map(int, size.split("x"))) for size in options.sizes]
    for recipe, task in itertools.product(options.recipes, options.tasks):
        for size, batch in itertools.product(sizes, options.batches):
            headline = (size, batch) == (sizes[0], options.batches[-1])
            if task in ("train", "inference"):
                peers = [EAGER, COMPILED, STOCK] if headline and not options.eager_only else [EAGER]
            elif headline and recipe != "mfcn":
                peers = [COMPILED, ON_DEVICE] if gpu and task == "pipeline" else [EAGER]
            else:
                continue
            yield Case(recipe, task, size, batch), [OURS, *peers]


def write(out: Path, report: dict) -> str:
    results = report["results"]
    peers = list(dict.fromkeys(side for result in results for side in result["ratios"]))
    rows, panels, means = [], {}, {}
    for result in results:
        name, shape = (
            "{recipe} {task}".format(**result),
            "{size[0]}x{size[1]}, batch {batch}".format(**result),
        )
        ratios = [result["ratios"].get(peer, [None])[0] for peer in peers]
        rows.append([name, shape, result["images_per_second"][OURS], *ratios])
        for peer, ratio in result["ratios"].items():
            bars = panels.setdefault(f"{result['recipe']}: times the peer's speed", {})
            bars.setdefault(peer, {})[f"{result['task']}, {shape}"] = ratio
            means.setdefault((name, peer), []).append(ratio[0])
    summary = [[*key, len(r), float(np.exp(np.log(r).mean())), min(r)] for key, r in means.items()]
    text = Table(["", "case", "images/s", *(f"x {peer}" for peer in peers)], rows).markdown()
    text += "\n" + Table(["", "peer", "cases", "geometric mean", "lowest"], summary).markdown()
    write_json(out / "network.json", report)
    write_text(out / "network.md", text)
    write_bytes(out / "network.png", bar_plot(panels))
    return text


def main() -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    from mfcn_jax.bench.inputs import write_files
    from mfcn_jax.bench.machine import device_description
    from mfcn_jax.inference.engine import default_dtype

    device = device_description()
    gpu, tasks = device["platform"] == "gpu", ["train", "inference", "input", "pipeline"]
    if device["platform"] == "tpu":
        raise SystemExit("The PyTorch side does not run on a TPU; use `mfcn bench` there.")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/benchmarks"))
    parser.add_argument("--recipes", nargs="+", default=["mfcn", "compact"])
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=tasks)
    parser.add_argument(
        "--sizes", nargs="+", default=["256x384", "224x224", "197x251"][: 1 if gpu else 3]
    )
    parser.add_argument("--batches", nargs="+", type=int, default=[32] if gpu else [1, 8])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--eager-only", action="store_true", help="skip the peers that are slow to compile"
    )
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    report = {
        "device": device,
        "precision": default_dtype(),
        "versions": versions("torch"),
        "results": [],
    }
    with (
        tempfile.TemporaryDirectory() as folder,
        workers(write_files(Path(folder, "files"), (256, 384))) as ask,
    ):
        for case, sides in plan(options, gpu):
            result = measure(ask, case, sides, options.rounds, 0.1 if gpu else 1e-3)
            report["results"].append(result)
            notice(
                f"{case}: " + ", ".join(f"{r[0]:.2f} x {s}" for s, r in result["ratios"].items())
            )
            text = write(options.out, report)
    print(text)


if __name__ == "__main__":
    main()
