"""The logic of the scripts in `benchmarks/`, which are too slow to run whole here."""

import argparse
import json

import numpy as np
import pytest

from benchmarks import sides
from benchmarks.gpu_kit.pack import names_in, resolve
from benchmarks.gpu_kit.run import Steps
from benchmarks.gpu_programs import Facts, Program, faults
from benchmarks.network import Comparison, disagreement
from benchmarks.sides import COMPILED, GRAPH, ON_DEVICE, OURS, Case
from mfcn_jax.bench.collectives import Collective
from mfcn_jax.bench.timing import Timing
from mfcn_jax.bench.worker import WorkerError

WEIGHTS, IMAGES = (1024, 4096), (128, 256, 256)
SUM = Collective("all-reduce", (WEIGHTS,), 2**24, "")


@pytest.mark.parametrize(
    "task, sent, state, memory, fault",
    [
        ("train", [SUM], 2**26, 2**35, None),
        ("sharded", [SUM, Collective("all-gather", (WEIGHTS,), 2**24, "")], 2**23, 0, None),
        ("train", [SUM, Collective("all-gather", (WEIGHTS,), 2**24, "")], 0, 0, "all-gather"),
        ("sharded", [SUM, Collective("all-gather", (IMAGES,), 2**25, "fft")], 0, 0, "in fft"),
        ("sharded", [SUM, Collective("all-reduce", (IMAGES,), 2**25, "")], 0, 0, "features"),
        ("sharded", [SUM], 3 * 2**24, 0, "not divided"),
        ("train", [], 0, 0, "no gradients"),
        ("inference", [SUM], 0, 0, "all-reduce"),
        ("train", [SUM], 0, 61 * 2**30, "needs 61.00 GiB"),
    ],
)
def test_what_fails_a_gpu_program(task, sent, state, memory, fault):
    found = faults(Program("compact", task, 8), Facts(sent, state, memory, [WEIGHTS]))
    assert [fault in text for text in found] == [True] if fault else found == []


def test_agreement_allows_a_few_other_matches_but_no_wrong_branch(rng):
    reference = rng.standard_normal((1, 2, 50, 50))
    patched, one_branch, broken = reference.copy(), reference * [[[1]], [[0.5]]], reference.copy()
    patched[..., :10, :10] += 5
    broken[0, 0, 0, 0] = np.nan
    assert disagreement(patched, reference) == 0
    assert disagreement(one_branch, reference) > 0.5 and disagreement(broken, reference) > 1


def test_a_side_that_fails_or_disagrees_leaves_the_others_their_ratios(monkeypatch):
    class Pretended:
        def __init__(self, environment):
            self.side = None

        def start(self, function, *arguments):
            self.function = function
            self.side = self.side if function is sides.take_turn else arguments[0]

        def result(self, timeout):
            if self.side == COMPILED + GRAPH:
                raise WorkerError("capture failed")
            if self.function is sides.set_up:
                return np.float32(2 if self.side == ON_DEVICE else 1), 0
            if self.function is sides.take_turn:
                return Timing(300 if self.side == OURS else 100, [], [], 1)

        def close(self):
            pass

    monkeypatch.setattr("benchmarks.network.Worker", Pretended)
    options = argparse.Namespace(together=True, rounds=2, seconds=1, began=0, limit=None)
    comparison, case = Comparison(options, "", True), Case("tiny", "train", (8, 8), 1, "bfloat16")
    peers = [COMPILED, ON_DEVICE, COMPILED + GRAPH]
    comparison.compile_together([(case, peers)])
    result = comparison.measure(case, peers)
    assert result["ratios"] == {COMPILED: [3, 3, 3]} and not comparison.workers
    assert result["failed"] == {
        ON_DEVICE: f"disagrees with {OURS} by 1.0e+00",
        COMPILED + GRAPH: "capture failed",
    }


def test_the_kit_packs_what_the_other_machine_lacks():
    index = {
        "a": ["b_b>=2", "old; python_version<'3.12'", "win; sys_platform=='win32'", "c[x]"],
        "b-b": ["a", "unused; extra=='x'"],
        "c": ["own", "d; extra=='x'", "unused; extra=='y'"],
        "d": [],
    }
    present = names_in("# There:\nC==1.0\nE\n")
    assert resolve(["A", "e>3"], present, index.get) == ({"a", "b-b", "d"}, {"c", "e>3"})


def test_the_kit_records_each_step_and_keeps_its_deadline(tmp_path, capfd):
    steps = Steps(tmp_path, 60, {"WORD": "hello"}, {})
    assert steps.run("first", ["-c", "import os; print(os.environ['WORD'])"])
    steps.run("second", ["-c", "exit(1)"])
    steps.run("third", ["-c", "import time; time.sleep(600)"], longest=0.05)
    steps.deadline = 0
    steps.run("fourth", ["-c", "print('late')"])
    done = json.loads((tmp_path / "kit.json").read_text())["steps"]
    assert [s["outcome"] for s in done.values()] == ["passed", "failed", *["out of time"] * 2]
    assert (tmp_path / "log.txt").read_text() == "hello\n"
