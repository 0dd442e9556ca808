"""Files that a release wrote. Every later version must open them, so they are never made anew."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from mfcn_jax import MFCN, InputError, Localizer, Recipe, train
from mfcn_jax.drlbp import load_model
from mfcn_jax.models.file import Model
from mfcn_jax.models.weights import named_variables
from mfcn_jax.training.checkpoints import Checkpoints
from mfcn_jax.training.step import Trainer

HERE = Path(__file__).parent


@pytest.fixture
def image():
    y, x = np.indices((64, 80))
    image = np.dstack([y * 2, x * y % 97, x * 3]).astype(np.uint8)
    image[10:40, 20:60] = 235, 110, 40
    return image


def test_model_format_1(image):
    found = Localizer.load(HERE / "run-1")(image)
    assert [found.surface.mean(), found.edge.mean(), found.score] == pytest.approx(
        [0.2356, 0.2691, 0.989], abs=0.01
    )


def test_drlbp_format_1(image):
    margin = load_model(HERE / "drlbp-1.safetensors").decision_function([image])
    assert margin == pytest.approx([0.2844], abs=1e-3)


def test_recipe_and_checkpoint_format_1(tmp_path):
    run = shutil.copytree(HERE / "run-1", tmp_path / "run")
    recipe, network = Recipe.load(run / "recipe.toml"), MFCN("tiny", seed=None)
    trainer, checkpoints = Trainer(recipe, network), Checkpoints(run / "checkpoints", 1)
    state = checkpoints.restore(checkpoints.latest, trainer.initial_state(network))
    checkpoints.close()
    assert int(state.step) == recipe.steps == 200
    saved = named_variables(Model.load(run).network)
    for name, variable in named_variables(trainer.network(state)).items():
        np.testing.assert_array_equal(variable[...], saved[name][...])


@pytest.mark.parametrize("name", ["recipe.toml", "run.json"])
def test_a_run_from_a_newer_version_is_refused_by_name(tmp_path, splices, name):
    run = shutil.copytree(HERE / "run-1", tmp_path / "run")
    recipe = Recipe.load(run / "recipe.toml")
    (run / name).write_text((run / name).read_text().replace(" 1", " 9", 1))
    with pytest.raises(InputError, match=f"{name} has format 9"):
        train(recipe, splices, run)


def test_a_drlbp_model_from_a_newer_version_is_refused_by_name(tmp_path):
    content = (HERE / "drlbp-1.safetensors").read_bytes()
    (tmp_path / "new").write_bytes(content.replace(b'format\\": 1', b'format\\": 9'))
    with pytest.raises(InputError, match="new has format 9"):
        load_model(tmp_path / "new")
