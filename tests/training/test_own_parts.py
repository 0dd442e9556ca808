"""A caller's own encoder, loss and optimiser, and the settings of large runs."""

import dataclasses
import json
import shutil

import jax
import numpy as np
import optax
import pytest
from flax import nnx

from mfcn_jax import MFCN, InputError, Localizer, Recipe, train
from mfcn_jax.bench.inputs import fixed_batch
from mfcn_jax.models.file import Model
from mfcn_jax.models.weights import named_arrays
from mfcn_jax.training.checkpoints import read_arrays
from mfcn_jax.training.state import flat
from mfcn_jax.training.step import Trainer


class Small(nnx.Module):
    channels, stride = (8,), 7

    def __init__(self, rngs):
        self.first = nnx.Conv(3, 8, (7, 7), 7, rngs=rngs)
        self.norm, self.dropout = nnx.BatchNorm(8, rngs=rngs), nnx.Dropout(0.2, rngs=rngs)
        self.last = nnx.Conv(8, 8, (3, 3), rngs=rngs)

    def __call__(self, x):
        self.seen = nnx.Intermediate(x.mean())  # A variable that is made while it runs.
        return [self.last(self.dropout(nnx.relu(self.norm(self.first(x)))))]


class Another(Small):
    pass


def squared(logits, targets, valid):
    return ((jax.nn.sigmoid(logits) - targets) ** 2 * valid).mean()


SETTINGS = ["steps=4", "log_every=1", "checkpoint_every=2", "validation_share=0", "crop=35"]
RECIPE = Recipe.load("tiny", [*SETTINGS, 'freeze=["encoder.first"]', "average=0.5"])
OWN = {"encoder": Small, "loss": squared, "optimizer": optax.adam(1e-2)}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, splices):
    rows = []
    run = train(
        RECIPE, splices, tmp_path_factory.mktemp("own"), on_metrics=rows.append, **OWN
    ).parent
    assert rows == [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    return run


def test_a_resumed_run_with_dropout_and_frozen_weights_is_the_same(finished, splices, tmp_path):
    run = shutil.copytree(finished, tmp_path / "run")
    shutil.rmtree(run / "checkpoints/4")
    train(run / "recipe.toml", splices, run, **OWN)
    assert (run / "model.safetensors").read_bytes() == (finished / "model.safetensors").read_bytes()


def test_frozen_weights_stay_and_are_in_no_checkpoint(finished):
    start, end = (named_arrays(n) for n in (MFCN(Small), Model.load(finished, Small).network))
    assert (start["encoder.first.kernel"] == end["encoder.first.kernel"]).all()
    assert (start["encoder.last.kernel"] != end["encoder.last.kernel"]).all()
    saved = [
        jax.tree_util.keystr(p)
        for p, _ in jax.tree.leaves_with_path(read_arrays(finished / "checkpoints/4"))
    ]
    assert sum("'last'" in name for name in saved) == 8 and not any("'first'" in n for n in saved)


def test_a_checkpoint_is_a_model_with_the_averaged_weights(finished):
    saved = read_arrays(finished / "checkpoints/4")
    final, last, earlier = (
        named_arrays(Localizer.load(finished / name, encoder=Small).model.network)
        for name in ("", "checkpoints/4", "checkpoints/2")
    )
    np.testing.assert_equal(jax.device_get(final), jax.device_get(last))
    name = "encoder.last.kernel"
    assert (last[name] == flat(saved["average"])[name]).all()
    assert (last[name] != flat(saved["parameters"])[name]).all() and (
        last[name] != earlier[name]
    ).all()
    with pytest.raises(InputError, match="--encoder"):
        Localizer.load(finished / "checkpoints/2")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"encoder": None}, "may not choose code to import"),
        ({"encoder": Another}, "encoder was"),
        ({"loss": None}, "give the same `loss`"),
        ({"loss": lambda *arguments: 2 * squared(*arguments)}, "another loss"),
        ({"optimizer": None}, "give the same `optimizer`"),
        ({"optimizer": optax.lion(1e-2)}, "another optimizer"),
        ({"optimizer": optax.adam(2e-2)}, "another optimizer"),
    ],
)
def test_resuming_with_other_parts_is_refused(finished, splices, change, message):
    with pytest.raises(InputError, match=message):
        train(Recipe.load(finished / "recipe.toml", ["steps=6"]), splices, finished, **OWN | change)


def test_a_failing_callback_costs_no_step(splices, tmp_path):
    with pytest.raises(ZeroDivisionError):
        recipe = dataclasses.replace(RECIPE, checkpoint_every=50)
        train(recipe, splices, tmp_path, on_metrics=lambda row: 1 / 0, **OWN)
    (saved,) = (tmp_path / "checkpoints").iterdir()
    assert saved.name == str(len((tmp_path / "metrics.jsonl").read_text().splitlines())) != "4"


def one_step(*settings):
    network = MFCN(Small)
    recipe = Recipe.load("tiny", ["crop=35", "precision=float32", *settings])
    trainer = Trainer(recipe, network, 1, optimizer=optax.sgd(1.0))
    state, metrics = trainer.step(trainer.initial_state(network), fixed_batch(2, (35, 35)))
    before, after = named_arrays(network), flat(state.parameters, state.statistics)
    return state, metrics, {name: np.array(after[name], float) - before[name] for name in after}


def test_clipping_the_encoders_rate_and_the_average():
    state, metrics, plain = one_step()
    names = flat(state.parameters)
    norm = np.sqrt(sum((plain[name] ** 2).sum() for name in names))
    assert float(metrics["gradient_norm"]) == pytest.approx(norm, rel=1e-3)
    state, _, changed = one_step(f"clip_norm={norm / 4}", "encoder_rate=0.5", "average=0.99")
    for name, weight in flat(state.parameters).items():
        share = 1 / 8 if name.startswith("encoder.") else 1 / 4
        np.testing.assert_allclose(changed[name], share * plain[name], atol=1e-6)
        # At the first step the average keeps a tenth of the starting weights.
        np.testing.assert_allclose(
            flat(state.average)[name], weight - changed[name] / 10, atol=1e-6
        )


def test_a_frozen_batch_norm_keeps_its_statistics():
    _, _, changed = one_step('freeze=["encoder"]')
    assert not changed["encoder.norm.mean"].any() and changed["branches.0.scores.0"].any()
    with pytest.raises(InputError, match=r"nearest is 'encoder\.first'"):
        one_step('freeze=["encoder.frist"]')
