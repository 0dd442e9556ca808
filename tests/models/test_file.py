import dataclasses
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from flax import nnx
from safetensors.numpy import load_file

from mfcn_jax import InputError
from mfcn_jax.models.file import SHIPPED, Model, model_path, shipped_path, stored_encoder


def test_the_model_file_keeps_everything(tmp_path, model_file):
    settings = {"sides": (96, 200), "mirror": True, "threshold": 0.3, "edge_threshold": 0.6}
    model = dataclasses.replace(Model.load(model_file), **settings)
    model.network.mean, model.network.std = (1.0, 2.0, 3.0), (4.0, 5.0, 6.0)
    model.save(tmp_path / "again")
    again = Model.load(tmp_path / "again")
    assert {name: getattr(again, name) for name in settings} == settings
    assert again.verdicts == model.verdicts != {}
    assert again.network.mean + again.network.std == (1, 2, 3, 4, 5, 6)
    np.testing.assert_equal(load_file(tmp_path / "again"), load_file(model_file))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-100], "damaged"),
        (lambda data: b"", "damaged"),
        (lambda data: data[:-4] + np.float32("nan").tobytes(), "damaged in the array"),
        (lambda data: data.replace(b'format\\": 1', b'format\\": 7'), "format 7, from a newer"),
        (lambda data: data.replace(b"tiny", b"huge"), "'huge', which this mfcn-jax does not know"),
        (lambda data: data.replace(b"fc6.mean", b"fc6.meal"), "extra array encoder.fc6.meal"),
        (lambda data: data.replace(b"[7,7,64,32]", b"[7,7,32,64]"), "encoder.fc6.kernel is"),
    ],
)
def test_an_unusable_model_file_is_refused_by_name(tmp_path, model_file, change, message):
    (tmp_path / "bad").write_bytes(change(model_file.read_bytes()))
    with pytest.raises(InputError, match=f"bad .*{message}"):
        Model.load(tmp_path / "bad")


@pytest.mark.parametrize("seen", [None, {}, {"pixels": np.uint64([1, 2**64 - 1])}])
def test_the_file_keeps_what_the_model_has_seen(tmp_path, model_file, seen):
    dataclasses.replace(Model.load(model_file), seen=seen).save(tmp_path / "again")
    np.testing.assert_equal(Model.load(tmp_path / "again").seen, seen)


def test_saving_replaces_a_model_and_no_other_file(tmp_path, model_file):
    model = dataclasses.replace(Model.load(model_file), threshold=0.125)
    model.save(earlier := shutil.copy(model_file, tmp_path))
    assert Model.load(earlier).threshold == 0.125
    (photo := tmp_path / "photo.jpg").write_bytes(b"a photo")
    with pytest.raises(InputError, match=r"photo\.jpg exists"):
        model.save(photo)
    assert photo.read_bytes() == b"a photo"


def test_the_shipped_arrays_are_written_back_as_they_were(tmp_path):
    Model.load().save(tmp_path / "again", float16=True)
    again, shipped = load_file(tmp_path / "again"), load_file(SHIPPED)
    np.testing.assert_equal(again, shipped)
    assert all(again[name].dtype == shipped[name].dtype for name in shipped)


def test_a_shipped_models_name_wins_over_a_folder(tmp_path, model_file, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "compact", "shipped", "tiny":
        Path(name).mkdir()
        shutil.copy(model_file, name)
    assert model_path("compact") == model_path("shipped") == shipped_path("compact") == SHIPPED
    assert stored_encoder("compact") == "compact"
    for folder in "./compact", Path("compact"), "./shipped", "tiny":
        assert stored_encoder(folder) == "tiny"
    with pytest.raises(InputError, match="no weights ship for the encoder tiny"):
        shipped_path("tiny")


def test_a_loaded_networks_statistics_are_not_shared_with_its_copies(model_file):
    layer = Model.load(model_file).network.encoder.fc7
    before = np.array(layer.norm.mean[...])
    jax.jit(lambda x: nnx.clone(layer)(x))(np.ones((1, 2, 2, 32), np.float32))
    nnx.clone(layer).norm.mean[...] = np.ones(32, np.float32)
    np.testing.assert_array_equal(layer.norm.mean[...], before)
