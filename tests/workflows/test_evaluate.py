import csv
import dataclasses
import json
import shutil

import numpy as np
import pytest

from mfcn_jax import InputError, Localizer, evaluate, open_dataset
from mfcn_jax.datasets.identity import pixel_digest
from mfcn_jax.datasets.seen import seen_in
from mfcn_jax.evaluation.verdict import Verdict
from mfcn_jax.localizers.interface import Prediction
from mfcn_jax.models.file import Model
from mfcn_jax.workflows.locate import locate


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


def scored_by_blue(image):
    return Prediction(image[..., 0], image[0, 0, 2] / 255)


@pytest.fixture
def located(splices, tmp_path):
    data = shutil.copytree(splices, tmp_path / "data")
    locate([data / "images", data / "authentic"], tmp_path / "out", Localizer(scored_by_blue))
    return data, tmp_path / "out"


def test_a_localisers_own_score_is_saved_and_follows_a_renamed_photo(located, tmp_path):
    data, out = located
    data = data.rename(tmp_path / "elsewhere")
    for folder in "images", "masks":
        (data / folder / "s1.png").rename(data / folder / "renamed.png")
    saved, direct = evaluate(data, maps=out, strict=True), evaluate(data, scored_by_blue)
    expected = [sample.read()[0][0, 0, 2] / 255 for sample in direct.samples]
    assert saved.per_image["score"].tolist() == direct.per_image["score"].tolist() == expected
    np.testing.assert_array_equal(saved.counts, direct.counts)


def test_no_stale_map_is_scored(located, save):
    data, out = located
    save(data / "images/s1.png", np.zeros((72, 80, 3), np.uint8))
    shutil.copy(out / "maps/s3.png", out / "maps/s2.png")
    result = evaluate(data, maps=out)
    reasons = {entry.path[-6:]: entry.reason for entry in result.excluded}
    assert result.tampered == 21 and "stale" in reasons["s1.png"] and "changed" in reasons["s2.png"]
    with pytest.raises(InputError, match="stale"):
        evaluate(data, maps=out / "maps", strict=True)
    for copy in shutil.copytree(out / "maps", data.parent / "copy"), out / "masks":
        stale = {entry.path[-6:] for entry in evaluate(data, maps=copy).excluded}
        assert stale == ({"s1.png"} if copy.name == "masks" else {"s1.png", "s2.png"})


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("top", [1, 200])
def test_maps_of_0_and_1_are_masks_unless_the_others_have_shades(
    splices, tmp_path, save, saved, top
):
    maps = {}
    for sample in open_dataset(splices).samples:
        image, mask = sample.read()
        faint = np.eye(*mask.shape, dtype=np.uint8) * np.uint8(top > 1)
        maps[image.tobytes()] = levels = mask * np.uint8(top) if sample.tampered else faint
        save(tmp_path / sample.image.rsplit("/", 1)[1], levels)
    given = {"maps": tmp_path} if saved else {"model": lambda image: maps[image.tobytes()]}
    result = evaluate(splices, **given)
    assert result.pixel["f1"] == 1 and result.image == {"auc": 1, "tpr": 1, "fpr": 0}


def test_trained_on_is_counted_by_content_before_any_perturbation(splices, model_file, tmp_path):
    dataset = open_dataset(splices)
    known = [(sample, pixel_digest(sample.read()[0])) for sample in dataset.samples[:5]]
    model = dataclasses.replace(Model.load(model_file), seen=seen_in(known[:3], known[3:]))
    copy = open_dataset(shutil.copytree(splices, tmp_path / "copy"))
    copy = dataclasses.replace(copy, samples=copy.samples[1:7])
    seen = evaluate(copy, model, perturb=["jpeg=50"]).protocol["trained_on"]
    assert (seen["images"], seen["validation"]) == (2, 2)
    assert evaluate(copy, model_file).protocol["trained_on"] is None


def test_reports_hold_no_absolute_path_and_another_job_is_refused(mfcn, located, tmp_path):
    data, out = located
    (data / "masks/s4.png").write_bytes(b"no")
    (data / "images/will.docx").write_bytes(b"no")
    twin = shutil.copytree(out, tmp_path / "twin/out")
    arguments = "--data", data, "--maps", out, "--out"
    mfcn("evaluate", *arguments, tmp_path / "scores", status=1)
    mfcn("compare", *arguments, tmp_path / "scores", "--maps", twin, status=1)
    page, overview = (
        (tmp_path / "scores" / n).read_text() for n in ("report.html", "comparison.md")
    )
    for text in page, overview:
        assert "s4.png" in text and str(tmp_path.parent) not in text and "will." not in text
    assert "twin/out (maps)" in overview
    for command in "evaluate", "compare":
        other = command, "--data", data, "--maps", twin, "--out", tmp_path / "scores"
        assert "holds the results of another" in mfcn(*other, status=2).err
    assert "belongs to `mfcn locate`" in mfcn("evaluate", *arguments, out, status=2).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("evaluate --data other", "--data"),
        ("evaluate --maps m --encoder a:B", "--encoder does not apply"),
        ("evaluate --model numpy:mean --method surface", "only to a network"),
        ("compare --maps m --method surface", "--method does not apply"),
        ("compare --maps m --perturb jpeg=70", "needs a model"),
        ("compare --model numpy:mean --method surface", "only to a network"),
        ("compare --model numpy:mean --encoder a:B", "no model was trained with"),
        ("compare --model numpy:mean --perturb blur=1 --perturb blur=1.0", "given twice"),
    ],
)
def test_an_option_that_would_not_be_used_is_an_error(mfcn, splices, tmp_path, options, message):
    arguments = *options.split(), "--data", splices, "--out", tmp_path / "out"
    assert message in mfcn(*arguments, status=2).err and not (tmp_path / "out").exists()


def test_saved_maps_keep_the_threshold_of_their_verdict(splices, tmp_path):
    localizer = Localizer(lambda image: Prediction(image[..., 0], 0.7))
    localizer.verdict = Verdict(threshold=0.8)
    locate([splices / "authentic"], tmp_path, localizer)
    result = evaluate(splices, maps=tmp_path)
    assert (result.protocol["image_threshold"], result.image["fpr"]) == (0.8, 0)
