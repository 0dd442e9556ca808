"""The order in which the host sends, steps and reads, on a device that is always busy."""

import itertools
import types

import numpy as np

from mfcn_jax import Recipe
from mfcn_jax.training.feeding import Feed
from mfcn_jax.training.stepping import run_steps


def test_uploads_run_a_step_ahead_and_reads_a_step_behind(tmp_path):
    events, rows = [], []

    class Loss:
        def __init__(self, step):
            self.step = step

        def is_ready(self):
            return False

        def __array__(self, *_, **__):
            events.append(f"read {self.step}")
            return np.array(float(self.step))

    def shard(number):
        events.append(f"send {number}")
        return number

    def step(state, number):
        events.append(f"step {number}")
        return state, {"loss": Loss(number)}

    class Source(itertools.count):
        ahead, wait_until_ready = 0, None

    nothing = types.SimpleNamespace(save=lambda *_: None, wait=lambda: None, samples=[])
    recipe = Recipe.load("tiny", ["steps=4", "log_every=2"])
    trainer = types.SimpleNamespace(recipe=recipe, shard=shard, step=step, is_finite=bool)
    state = types.SimpleNamespace(step=0, as_saved=dict)
    run_steps(
        trainer, state, Feed(trainer, Source(1)), nothing, nothing, str(tmp_path), rows.append
    )
    assert ", ".join(events) == (
        "send 1, send 2, step 1, send 3, step 2, send 4, step 3, read 1, read 2, "
        "send 5, step 4, read 3, read 4"
    )
    assert [(row["step"], row["loss"]) for row in rows] == [(2, 1.5), (4, 3.5)]
