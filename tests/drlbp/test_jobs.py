import json
import shutil

import numpy as np
import pytest
from PIL import Image

from mfcn_jax import InputError
from mfcn_jax.drlbp import DWTDRLBP, SpliceClassifier, load_model, save_model
from mfcn_jax.workflows.drlbp import crossval, fit


@pytest.fixture(scope="module")
def svm(splices, tmp_path_factory):
    path = tmp_path_factory.mktemp("svm") / "svm[1]"
    fit([str(splices)], DWTDRLBP(jpeg_quality=90), SpliceClassifier(), path)
    return path


@pytest.fixture
def greys(tmp_path, save, photos, rng):
    grey = photos[0][200:280, 100:200, 1] // 2 + 30
    tinted = (grey[..., None] + rng.integers(-1, 2, (80, 100, 3))).astype(np.uint8)
    framed = np.full((100, 120, 3), (200, 0, 0), np.uint8)
    framed[10:90, 10:110] = grey[..., None]
    files = {"grey.jpg": grey, "scan.png": tinted, "framed.png": framed}
    return [str(save(tmp_path / "grey" / name, pixels)) for name, pixels in files.items()]


def test_a_grey_photo_is_not_checked(mfcn, svm, splices, greys):
    colour = splices / "images/s1.png"
    printed = mfcn("drlbp", "predict", colour, *greys, "--model", svm, "--json")
    result = json.loads(printed.out)
    assert [image["path"] for image in result["images"]] == [str(colour)]
    assert [failure["path"] for failure in result["not_checked"]] == greys
    assert f"Not checked: {greys[0]}: it is grey" in printed.err
    assert "not checked" in mfcn("drlbp", "predict", greys[0], "--model", svm, status=2).err
    with pytest.raises(InputError, match="image 1 cannot be checked: it is grey"):
        load_model(svm).predict_proba([colour, greys[1]])


def test_a_model_file_is_a_localiser_with_the_same_scores(mfcn, svm, splices, greys, tmp_path):
    files = [str(splices / "images/s1.png"), str(splices / "authentic/a30.png")]
    printed = mfcn("locate", *files, greys[0], "--model", svm, "--out", tmp_path / "o", "--json")
    result = json.loads(printed.out)
    scores = {image["path"]: image["score"] for image in result["images"]}
    expected = load_model(svm).predict_proba(files)[:, 1]
    np.testing.assert_allclose([scores[file] for file in files], expected, atol=0.005)
    assert [image["verdict"] for image in result["images"]] == ["possible splice", "nothing found"]
    assert [entry["path"] for entry in result["not_checked"]] == greys[:1]
    summary = json.loads(mfcn("evaluate", "--data", splices, "--model", svm, "--json").out)
    assert summary["protocol"]["trained_on"]["images"] == 35 and summary["image"]["auc"] > 0.9


def test_grey_photos_are_not_fitted_on(splices, greys, tmp_path):
    shutil.copytree(splices, tmp_path / "data")
    shutil.copy(greys[0], tmp_path / "data/authentic")
    result = fit([str(tmp_path / "data")], DWTDRLBP(), SpliceClassifier(), tmp_path / "svm")
    assert result["authentic"] == 12 and "grey" in result["excluded"][0]["reason"]


@pytest.mark.parametrize("quality", [None, 90])
def test_bars_borders_and_transparent_margins_change_no_feature(photos, quality):
    photo = photos[0][200:330, 100:260]
    bars = np.pad(photo, [(21, 21), (0, 0), (0, 0)])
    border = np.full((156, 186, 3), (20, 90, 200), np.uint8)
    border[13:-13, 13:-13] = photo
    opaque = np.dstack([photo, np.full(photo.shape[:2], 255, np.uint8)])
    margins = Image.fromarray(np.pad(opaque, [(9, 3), (5, 0), (0, 0)]))
    plain, *framed = DWTDRLBP(jpeg_quality=quality).transform([photo, bars, border, margins])
    np.testing.assert_array_equal(framed, [plain] * 3)


def test_stored_chroma_is_turned_upright_and_cut_to_the_photo(tmp_path, save, photos):
    photo = np.pad(photos[1][160:256, 240:368], [(32, 32), (0, 0), (0, 0)])
    exif = Image.Exif()
    exif[0x0112] = 6
    options = {"quality": 100, "subsampling": 0}
    turned = save(tmp_path / "a.jpg", np.rot90(photo).copy(), exif=exif, **options)
    plain = save(tmp_path / "b.jpg", photo[32:-32], **options)
    sideways = save(tmp_path / "c.jpg", np.rot90(photo[32:-32]).copy(), **options)
    found, expected, wrong = DWTDRLBP(chroma="stored").transform([turned, plain, sideways])
    assert abs(found - expected).sum() < abs(wrong - expected).sum() / 3


def test_copies_of_a_picture_do_not_lift_the_accuracy(tmp_path, save, rng):
    for index in range(24):
        noise = rng.integers(256, size=(64, 64, 3), dtype=np.uint8)
        label = "tampered" if index % 2 else "authentic"
        for name in f"{index}.png", f"other{index}.bmp":
            save(tmp_path / "a" / label / name, noise)
        save(tmp_path / "a" / label / f"bars{index}.png", np.pad(noise, [(12, 12), (0, 0), (0, 0)]))
        fresh = noise if index < 8 else rng.integers(256, size=(64, 64, 3), dtype=np.uint8)
        save(tmp_path / "b" / label / f"b{index}.png", fresh)
    data = [str(tmp_path / "a"), str(tmp_path / "b")]
    result = crossval(data, DWTDRLBP(), SpliceClassifier(), folds=4)
    own = result["datasets"]["a"]
    assert (own["duplicates"], result["duplicates"]) == (48, 56)
    # The labels are arbitrary, so only a copy in the training folds could tell them.
    for scores in own["controls"]["reencoded"], own["controls"]["grouped_folds"]:
        assert scores["accuracy"] < 0.75
    assert own["accuracy"]["mean"] < 0.75 and result["controls"]["grouped_folds"]["accuracy"] < 0.75
    assert [row["images"] for row in result["cross_dataset"]] == [16, 16, 48, 48]


def test_a_model_is_replaced_only_by_the_same_job(svm, splices, tmp_path):
    path, other = shutil.copy(svm, tmp_path / "svm"), shutil.copytree(splices, tmp_path / "other")
    fit([str(splices)], DWTDRLBP(jpeg_quality=90), SpliceClassifier(), path)
    before = path.read_bytes()
    with pytest.raises(InputError, match="data differs"):
        fit([str(other)], DWTDRLBP(jpeg_quality=90), SpliceClassifier(), path)
    with pytest.raises(InputError, match='wavelet was "db4" and is now "haar"'):
        fit([str(splices)], DWTDRLBP("haar", jpeg_quality=90), SpliceClassifier(), path)
    with pytest.raises(InputError, match="is not from"):
        save_model(load_model(svm), other / "images/s1.png")
    assert path.read_bytes() == before and str(splices).encode() not in before
