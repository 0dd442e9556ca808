import csv
import json
import shutil

import numpy as np
import pytest

from mfcn_jax import InputError, evaluate, open_dataset


@pytest.mark.parametrize("method", ["surface", "edge-enhanced"])
def test_scoring_a_model_equals_scoring_its_saved_maps(mfcn, model_file, splices, tmp_path, method):
    model = "--model", model_file, "--method", method
    direct = json.loads(mfcn("evaluate", "--data", splices, *model, "--json").out)
    mfcn("locate", splices / "images", splices / "authentic", *model, "--out", tmp_path)
    for folder in tmp_path, tmp_path / "maps":
        saved = json.loads(mfcn("evaluate", "--data", splices, "--maps", folder, "--json").out)
        assert saved | {"protocol": None} == direct | {"protocol": None}
    assert (direct["tampered"], direct["authentic"], direct["excluded"]) == (23, 12, [])
    assert (
        list(direct["pixel"])
        == list(direct["floor"])
        == ["f1", "mcc", "iou", "f1_best", "mcc_best", "auc", "ap"]
    )
    assert direct["pixel"]["f1"] > direct["floor"]["f1"] and direct["image"]["auc"] > 0.9


@pytest.fixture
def perfect_maps(splices, tmp_path):
    """As TruFor saves them, but for one of the wrong size and one that is missing."""
    (folder := tmp_path / "tool").mkdir()
    for sample in open_dataset(splices).samples[1:]:
        mask = sample.read()[1][:, sample.image.endswith("s1.png") :]
        np.savez(folder / f"{sample.image.rsplit('/', 1)[1]}.npz", map=mask * np.float32(0.9))
    return folder


def test_other_tools_maps_are_scored_and_misfits_named(splices, perfect_maps, tmp_path):
    result = evaluate(splices, maps=perfect_maps, out=tmp_path / "out")
    assert set(result.pixel.values()) == {1} and result.image == {"auc": 1, "tpr": 1, "fpr": 0}
    assert sorted(e.reason for e in result.excluded) == [
        "no single map has the image's name",
        "the map is 79x72 pixels and the image is 80x72",
    ]
    assert (tmp_path / "out/report.html").read_text().count("<figure>") == 18
    assert len((tmp_path / "out/scores.csv").read_text().splitlines()) == 1 + 33
    with pytest.raises(InputError, match="strict"):
        evaluate(splices, maps=perfect_maps, strict=True)
    with pytest.raises(InputError, match="as they are"):
        evaluate(splices, maps=perfect_maps, perturb=["jpeg=70"])


def test_scores_that_do_not_exist_are_null(splices, tmp_path, save):
    shutil.copytree(splices / "authentic", tmp_path / "authentic")
    result = evaluate(tmp_path, lambda image: np.ones(image.shape[:2]))
    assert set(result.pixel.values()) == set(result.floor.values()) == {None}
    assert result.image == {"auc": None, "tpr": None, "fpr": 1}
    save(tmp_path / "images/empty.png", np.zeros((5, 5, 3), np.uint8))
    save(tmp_path / "masks/empty.png", np.zeros((5, 5), np.uint8))
    result = evaluate(tmp_path, lambda image: np.ones(image.shape[:2]))
    assert (result.tampered, result.protocol["empty_masks"], result.pixel["f1"]) == (1, 1, None)


def test_compare_uses_identical_images(mfcn, splices, model_file, perfect_maps, tmp_path):
    methods = "--model", model_file, "--maps", perfect_maps, "--perturb", "blur=3"
    printed = mfcn("compare", "--data", splices, *methods, "--out", tmp_path / "out", "--json")
    tool, model, blurred = json.loads(printed.out)["results"]
    assert tool["tampered"] == model["tampered"] == blurred["tampered"] == 21
    assert blurred["perturbation"] == "blur of sigma 3 px" and blurred["pixel"] != model["pixel"]
    low, high = model["intervals"]["f1"]
    assert low < model["pixel"]["f1"] < high and tool["intervals"]["f1"] == [1, 1]
    assert tool["f1_gain"] == [0, 0] and model["f1_gain"] == pytest.approx([low - 1, high - 1])
    with (tmp_path / "out/per_image.csv").open() as file:
        assert len(list(csv.DictReader(file))) == 3 * 33
    assert "f1_best.png" in (tmp_path / "out/comparison.md").read_text()


def test_maps_left_by_an_earlier_locate_are_not_scored(mfcn, splices, model_file, tmp_path):
    for names in ["s1.png", "s2.png"], ["s3.png"]:
        photos = (splices / "images" / name for name in names)
        mfcn("locate", *photos, "--model", model_file, "--out", tmp_path)
    assert [s.image[-6:] for s in evaluate(splices, maps=tmp_path).samples] == ["s3.png"]
