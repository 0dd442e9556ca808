"""Files that a release wrote. Every later version must open them, so they are never made anew."""

import contextlib
import json
import shutil
import zlib
from pathlib import Path

import jax
import numpy as np
import pytest

from mfcn_jax import InputError, Localizer, Recipe, open_dataset, train
from mfcn_jax.datasets.opening import open_photos
from mfcn_jax.drlbp import load_model
from mfcn_jax.loader.reading import batches
from mfcn_jax.loader.records import prepare
from mfcn_jax.loader.stream import Source, examples
from mfcn_jax.models.file import Model
from mfcn_jax.models.weights import named_arrays
from mfcn_jax.training import checkpoint_model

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


def test_recipe_and_checkpoint_format_1():
    run = HERE / "run-1"
    assert Recipe.load(run / "recipe.toml").steps == 200
    models = Model.load(run), checkpoint_model.load(run / "checkpoints/200")
    np.testing.assert_equal(*(jax.device_get(named_arrays(model.network)) for model in models))


def test_a_run_of_format_1_goes_on_as_it_would_have(tmp_path, splices):
    """The figures are from resuming the same run with 0.1.0."""
    run = shutil.copytree(HERE / "run-1", tmp_path / "run")
    expected, rows = json.loads((HERE / "stream-1.json").read_text()), []
    for steps in 202, 204:  # The second start finds a run of format 2.
        recipe = Recipe.load(run / "recipe.toml", [f"steps={steps}", "log_every=1"])
        train(recipe, splices, run, on_metrics=rows.append)
    assert [row["loss"] for row in rows] == pytest.approx(expected["losses"], rel=2e-3)
    held = open_dataset(run / "validation.csv").samples
    assert [Path(sample.image).name for sample in held] == expected["validation"]


@pytest.mark.parametrize("store_bytes", [None, 0])
def test_the_batches_of_format_1(splices, store_bytes):
    labelled, photos = prepare(open_dataset(splices)), prepare(open_photos(splices / "authentic"))
    sources = [
        Source(labelled, labelled.dataset.samples, 3),
        Source(photos, photos.dataset.samples, 1, True),
    ]
    stream = examples(sources, 48, (40, 76), 7, store_bytes=store_bytes, grain_order=True)
    with contextlib.closing(batches(stream, 8, start=3, workers=0)) as found:
        sums = [[zlib.crc32(part) for part in next(found)] for _ in range(6)]
    assert sums == json.loads((HERE / "stream-1.json").read_text())["batches"]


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
