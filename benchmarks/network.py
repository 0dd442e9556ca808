"""The networks against PyTorch and stock Flax, timed in turns: `python -m benchmarks.network`.

On CPU every size and batch runs against eager PyTorch, and the first size at the last batch also
against compiled PyTorch and stock Flax. On a GPU only that case runs, against compiled PyTorch
with and without a CUDA graph.
"""

import argparse
import contextlib
import itertools
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import sides
from benchmarks.sides import COMPILED, EAGER, GRAPH, ON_DEVICE, OURS, STOCK, Case
from mfcn_jax.bench.machine import stamp
from mfcn_jax.bench.worker import Worker, WorkerError
from mfcn_jax.report.plots import bar_plot
from mfcn_jax.report.tables import Table
from mfcn_jax.storage.output import write_bytes, write_json, write_text
from mfcn_jax.storage.provenance import versions
from mfcn_jax.terminal import notice

TASKS = ["train", "pipeline", "inference", "input"]
_COMPILING = 0.62  # The share of a time limit after which a side that still compiles is dropped.


class SideFailed(Exception):
    """One side cannot go on. The comparison notes why, and goes on without it."""


def disagreement(output: np.ndarray, reference: np.ndarray) -> float:
    """The error that nine in ten values stay under, over the reference's root mean square.

    The worst pixel would not do. The copy-move search picks one offset among near equals, so
    rounding changes a few places by a lot.
    """
    error = np.percentile(abs(output - reference), 90) / np.sqrt(np.mean(np.square(reference)))
    return float(error) if np.isfinite(output).all() and np.isfinite(error) else np.inf


class Comparison:
    """The workers of every case's sides, and the timing of one case after another."""

    def __init__(self, options, data: str, gpu: bool) -> None:
        self.options, self.data, self.gpu = options, data, gpu
        self.workers: dict[tuple[Case, str], Worker] = {}
        self.ready: dict[tuple[Case, str], tuple | SideFailed] = {}

    def _answer(self, key, share: float = 1):
        began, limit = self.options.began, self.options.limit
        try:
            return self.workers[key].result(limit and began + share * limit - time.monotonic())
        except (MemoryError, OSError, WorkerError) as error:
            self.workers.pop(key).close()
            notice(f"{key[1]} failed in {key[0]}")
            for line in str(error).splitlines():
                notice(f"  {line}")
            reason = "out of memory" if isinstance(error, MemoryError) else str(error).strip()
            self.ready[key] = SideFailed(reason)
            raise SideFailed(reason) from None

    def _start(self, key) -> None:
        if key not in self.workers and key not in self.ready:
            if self.options.limit and time.monotonic() > self.options.began + self.options.limit:
                self.ready[key] = SideFailed("out of time")
                return
            self.workers[key] = Worker(sides.environment(key[1]))
            self.workers[key].start(sides.set_up, key[1], key[0], self.data, self.gpu)

    def _set_up(self, key, share: float = 1) -> tuple:
        self._start(key)
        if key not in self.ready:
            self.ready[key] = self._answer(key, share)
        if isinstance(self.ready[key], SideFailed):
            raise self.ready[key]
        return self.ready[key]

    def _call(self, case: Case, side: str, function, argument):
        self._set_up(key := (case, side.removesuffix(GRAPH)))
        self.workers[key].start(function, argument)
        return self._answer(key)

    def compile_together(self, plan) -> None:
        """Set every side up before any is timed, as compiling one by one would take too long.

        Of ours only two go at a time, because XLA times kernels on the GPU as it compiles.
        """
        peers = [(case, side) for case, names in plan for side in names if GRAPH not in side]
        for key in peers:
            self._start(key)
        keys = [(case, OURS) for case, _ in plan] + peers
        for index, key in enumerate(keys):
            for starting in keys[index : index + 2]:
                self._start(starting)
            with contextlib.suppress(SideFailed):
                self._set_up(key, _COMPILING)

    def _check(self, case: Case, side: str) -> tuple[float | None, float]:
        """A side's error against ours, and the seconds that it took to set up."""
        output, seconds = self._set_up((case, side.removesuffix(GRAPH)))
        replayed = self._call(case, side, sides.tune, side)
        if output is None:
            return None, seconds
        error = disagreement(output if replayed is None else replayed, self.ready[case, OURS][0])
        if not error < (1e-3 if case.precision == "float32" and not self.gpu else 0.1):
            raise SideFailed(f"disagrees with {OURS} by {error:.1e}")
        return error, seconds

    def measure(self, case: Case, peers: list[str]) -> dict:
        """Each peer in turns with ours. A side that fails is listed under `failed`."""
        result = {name: {} for name in ("speeds", "ratios", "errors", "set_up_seconds", "failed")}
        if self.options.together:
            groups = [[p for p in peers if p.endswith(GRAPH) == graph] for graph in (False, True)]
        else:  # One at a time, because the large network fills the memory.
            groups = [[peer] for peer in peers]
        for group in filter(None, groups):
            speeds = self._take_turns(case, [OURS, *group], result)
            for side, own in speeds.items():
                result["speeds"].setdefault(side, []).extend(own)
                if side != OURS and OURS in speeds:
                    # Within each round, so that a machine whose speed drifts favours no side.
                    ratios = np.divide(speeds[OURS], own)
                    result["ratios"][side] = np.percentile(ratios, [50, 25, 75]).tolist()
            self.close((case, side) for side in group if side + GRAPH not in peers)
        self.close([key for key in self.workers if key[0] == case])
        rates = {side: statistics.harmonic_mean(x) for side, x in result["speeds"].items()}
        return case._asdict() | {"images_per_second": rates} | result

    def _take_turns(self, case: Case, group: list[str], result: dict) -> dict[str, list[float]]:
        speeds = {}
        for side in group:
            try:
                result["errors"][side], result["set_up_seconds"][side] = self._check(case, side)
                speeds[side] = []
            except SideFailed as failure:
                result["failed"][side] = str(failure)
                if side == OURS:
                    return {}
        for _, side in itertools.product(range(self.options.rounds), list(speeds)):
            try:
                if side in speeds:
                    timing = self._call(case, side, sides.take_turn, self.options.seconds)
                    speeds[side].append(timing.images_per_second)
            except SideFailed as failure:
                result["failed"][side] = str(failure)
                del speeds[side]
        return speeds

    def close(self, keys=None) -> None:
        """End these workers, or all."""
        for key in list(self.workers) if keys is None else keys:
            if key in self.workers:
                self.workers.pop(key).close()


def plan(options, gpu: bool):
    """Each case with its peers."""
    sizes = [tuple(map(int, size.split("x"))) for size in options.sizes]
    for recipe, task, size, batch in itertools.product(
        options.recipes, options.tasks, sizes, options.batches
    ):
        case = Case(recipe, task, size, batch, options.precision)
        headline = (size, batch) == (sizes[0], options.batches[-1])
        if case.from_files and (not headline or recipe == "mfcn"):
            continue
        if options.eager_only or not headline or task == "input":
            peers = [EAGER]
        elif options.together:
            peers = [COMPILED, ON_DEVICE] if task == "pipeline" else [COMPILED]
        else:
            peers = [EAGER] if case.from_files else [EAGER, COMPILED, STOCK]
        yield case, peers + [peer + GRAPH for peer in peers if gpu and peer != EAGER]


def write(out: Path, report: dict) -> str:
    """Write the report as JSON, as tables and as a plot. Returns the tables."""
    write_json(out / "network.json", report)
    rows, panels, means = [], {}, {}
    for result in report["results"]:
        name = "{recipe} {task}".format(**result)
        shape = "{size[0]}x{size[1]}, batch {batch}".format(**result)
        if result["task"] in ("input", "pipeline"):
            shape = f"the recipe's crop, batch {result['batch']}"
        speeds = result["images_per_second"]
        for peer, ratio in result["ratios"].items():
            rows.append([name, shape, peer, speeds[OURS], speeds[peer], ratio[0]])
            bars = panels.setdefault(f"{result['recipe']}: times the peer's speed", {})
            bars.setdefault(peer, {})[f"{result['task']}, {shape}"] = ratio
            means.setdefault((name, peer), []).append(ratio[0])
        for side, reason in result["failed"].items():
            rows.append([name, shape, side, speeds.get(OURS), reason.splitlines()[-1][:80], None])
    text = Table(["", "case", "peer", "our images/s", "its images/s", "ratio"], rows).markdown()
    if any(len(ratios) > 1 for ratios in means.values()):
        rows = [[*key, len(r), float(np.exp(np.log(r).mean())), min(r)] for key, r in means.items()]
        text += "\n" + Table(["", "peer", "cases", "geometric mean", "lowest"], rows).markdown()
    write_text(out / "network.md", text)
    if panels:
        write_bytes(out / "network.png", bar_plot(panels))
    return text


def _look_around(data: str | None, scratch: str) -> tuple[dict, str, str]:
    """The devices, their usual precision, and the dataset, which is written if none is given."""
    from mfcn_jax.bench.inputs import write_files
    from mfcn_jax.bench.parts import machine

    return *machine(), data or str(write_files(Path(scratch, "files"), (256, 384)))


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/benchmarks"))
    parser.add_argument("--recipes", nargs="+", default=["compact", "mfcn"])
    parser.add_argument("--tasks", nargs="+", choices=TASKS)
    parser.add_argument("--sizes", nargs="+", metavar="HxW")
    parser.add_argument("--batches", nargs="+", type=int)
    parser.add_argument("--precision", choices=["float32", "bfloat16"])
    parser.add_argument("--data", help="a dataset for the cases from files")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1, help="the shortest window")
    parser.add_argument("--limit", type=float, help="give up what is left after so many seconds")
    parser.add_argument("--eager-only", action="store_true", help="skip the peers that compile")
    parser.add_argument(
        "--together",
        action="store_true",
        help="as on a GPU: only the compiled peers, all compiled at once before any timing",
    )
    return parser.parse_args(namespace=argparse.Namespace(began=time.monotonic()))


def main() -> None:
    options = _options()
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TFDS_DATA_DIR"] = scratch
        with contextlib.closing(Worker()) as worker:
            device, precision, data = worker.call(_look_around, options.data, scratch)
        if device["platform"] == "tpu":
            raise SystemExit("The PyTorch side does not run on a TPU; use `mfcn bench` there.")
        gpu = device["platform"] == "gpu"
        options.together |= gpu
        options.precision = options.precision or precision
        options.tasks = options.tasks or TASKS[: 3 if options.together else 4]
        options.sizes = options.sizes or ["256x384", "224x224", "197x251"][: 1 if gpu else 3]
        options.batches = options.batches or ([32] if gpu else [1, 8])
        if not (cases := list(plan(options, gpu))):
            raise SystemExit("No case is left: the paper's network is not timed from files.")
        report = stamp() | {"device": device, "versions": versions("torch"), "results": []}
        with contextlib.closing(Comparison(options, data, gpu)) as comparison:
            if options.together:
                comparison.compile_together(cases)
            for case, peers in cases:
                report["results"].append(result := comparison.measure(case, peers))
                ratios = (f"{ratio[0]:.2f} x {peer}" for peer, ratio in result["ratios"].items())
                notice(f"{case}: {'; '.join(ratios) or 'no result'}")
                text = write(options.out, report)
    print(text)
    if any(result["failed"] for result in report["results"]):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
