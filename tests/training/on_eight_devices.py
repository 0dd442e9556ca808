"""Checks that need a process with 8 simulated devices: `python FILE NAME DATA OUT`."""

import dataclasses
import os
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from jax._src.array import ArrayImpl
from PIL import Image

from mfcn_jax import MFCN, Recipe, train
from mfcn_jax.bench.collectives import collectives, moved_data
from mfcn_jax.bench.inputs import fixed_batch
from mfcn_jax.models.file import Model
from mfcn_jax.models.weights import named_arrays
from mfcn_jax.training.step import Trainer

SMALL = ["crop=32", "class_weights=none", "validation_share=0", "optimizer=sgd"]


def only_sums_cross_between_devices(data, out):
    batch = fixed_batch(16, (32, 32))._replace(donor=np.zeros((16, 32, 32, 4), np.uint8))
    recipe = Recipe.load("compact", ["crop=32", "batch_size=16", "verdict_loss=1", "accumulate=2"])
    found = collectives(
        Trainer(recipe, MFCN("compact", seed=None)).lower(batch).compile().as_text()
    )
    assert {entry.kind for entry in found} == {"all-reduce"} and not moved_data(found)


def the_host_reads_nothing_between_two_logs(data, out):
    steps, reads = [], []
    value, step = ArrayImpl._value, Trainer.step
    ArrayImpl._value = property(lambda array: (reads.append(len(steps)), value.fget(array))[1])
    Trainer.step = lambda *arguments: (steps.append(1), step(*arguments))[1]
    # The path of an accelerator, where an upload is not waited for.
    sys.modules["mfcn_jax.runtime.devices"].platform_of = lambda mesh: "gpu"
    wait = jax.block_until_ready
    jax.block_until_ready = lambda tree: (reads.append(len(steps)), wait(tree))[1]
    train(Recipe.load("tiny", [*SMALL, "steps=24", "log_every=8", "precision=float32"]), data, out)
    during = {count for count in reads if 1 < count < 24}
    # A row is read at its own step if that has ended, and otherwise after the next is sent.
    assert during <= {8, 9, 16, 17} and {count // 8 for count in during} == {1, 2}, during


def sharded_and_replicated_runs_agree_and_resume_as_each_other(data, out):
    def run(name, shard, steps):
        rows = []
        settings = [*SMALL, "log_every=1", "checkpoint_every=2", "average=0.9", "clip_norm=5"]
        recipe = dataclasses.replace(Recipe.load("tiny", settings), shard=shard, steps=steps)
        train(recipe, data, out / name, on_metrics=rows.append)
        return [row["loss"] for row in rows]

    expected = run("replicated", False, 4)
    assert run("sharded", True, 4) == pytest.approx(expected, rel=1e-4)
    for name, shard in ("replicated", True), ("sharded", False):
        before = named_arrays(Model.load(out / name).network)
        shutil.rmtree(out / name / "checkpoints/4")
        assert run(name, shard, 4) == pytest.approx(expected[2:], rel=1e-4)
        for key, array in named_arrays(Model.load(out / name).network).items():
            np.testing.assert_allclose(array, before[key], rtol=1e-2, atol=1e-4)

    network = MFCN("tiny")
    trainer = Trainer(Recipe.load("tiny", ["crop=32", "shard=true"]), network)
    state = trainer.initial_state(network)
    arrays = jax.tree.leaves((state.parameters, state.optimizer))
    assert sum(x.addressable_shards[3].data.size for x in arrays) < 0.17 * sum(
        x.size for x in arrays
    )
    found = collectives(trainer.lower(fixed_batch(8, (32, 32))).compile().as_text())
    assert "all-gather" in {entry.kind for entry in found}
    assert not moved_data(found, [x.shape for x in arrays])


def the_docs_example_of_an_own_encoder_runs(data, out):
    page = (Path(__file__).parents[2] / "docs/own-networks.md").read_text()
    code = page.split("```python\n")[1].split("```")[0]
    assert len(code.splitlines()) < 40
    shutil.copytree(data, out / "my-data")
    Image.open(f"{data}/images/s1.png").save(out / "photo.jpg")
    os.chdir(out)
    exec(code, names := {"__name__": "__main__"})
    result = names["evaluate"]("runs/own/validation.csv", names["localizer"])
    assert result.pixel["f1_best"] > result.floor["f1"] + 0.1


if __name__ == "__main__":
    assert jax.device_count() == 8
    globals()[sys.argv[1]](sys.argv[2], Path(sys.argv[3]))
