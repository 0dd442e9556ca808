import json

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from mfcn_jax import open_dataset
from mfcn_jax.drlbp import DWTDRLBP, SpliceClassifier, load_model, save_model
from mfcn_jax.drlbp.search import grid_search

X, Y = make_classification(600, 30, n_informative=8, flip_y=0.1, random_state=0)


@pytest.mark.parametrize("limit", [10, 16_000])
def test_both_ways_of_fitting_equal_the_stock_pipeline(monkeypatch, limit):
    monkeypatch.setattr("mfcn_jax.drlbp.classifier._MOST_PRECOMPUTED", limit)
    monkeypatch.setattr("mfcn_jax.drlbp.classifier._MOST_SEARCHED", 10 * limit)
    ours = SpliceClassifier(scaling="minmax").fit(X[:300], Y[:300])
    stock = make_pipeline(MinMaxScaler(), SVC(C=32, gamma=1 / 32)).fit(X[:300], Y[:300])
    np.testing.assert_allclose(
        ours.decision_function(X[300:]), stock.decision_function(X[300:]), atol=0.01
    )
    confidence = ours.predict_proba(X[300:]).max(1).mean()
    assert confidence == pytest.approx(ours.score(X[300:], Y[300:]), abs=0.07)


def test_the_search_chooses_as_gridsearchcv_does():
    grid, folds = (
        {"C": [0.1, 1, 100, 1000], "gamma": [1e-4, 1e-2, 0.1]},
        list(StratifiedKFold(3).split(X, Y)),
    )
    stock = GridSearchCV(SVC(), grid, cv=folds).fit(X, Y)
    C, gamma, margins = grid_search(X, Y, folds, *grid.values())
    assert {"C": C, "gamma": gamma} == stock.best_params_
    assert np.mean((margins > 0) == Y) == pytest.approx(stock.best_score_)


def test_the_classifier_keeps_the_estimator_contract():
    results = check_estimator(SpliceClassifier(), on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


def test_both_estimators_search_save_and_load(splices, tmp_path):
    samples = open_dataset(splices).samples
    images, labels = (
        [s.image for s in samples],
        ["spliced" if s.tampered else "clean" for s in samples],
    )
    pipeline = clone(make_pipeline(DWTDRLBP(), SpliceClassifier()))
    grid = {"dwtdrlbp__grid": np.array([1, 2]), "spliceclassifier__gamma": [2**-9]}
    best = (
        GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(images, labels).best_estimator_
    )
    save_model(best, tmp_path / "model")
    np.testing.assert_array_equal(
        load_model(tmp_path / "model").predict_proba(images), best.predict_proba(images)
    )
    assert list(load_model(tmp_path / "model").predict(images)) == labels


@pytest.fixture
def saved_differently(tmp_path, save, photos, rng):
    """Two classes of the same pixels, which differ only in how they were saved."""
    for index in range(60):
        top, left = rng.integers(150, 330), rng.integers(550)
        name, options = (
            ("tampered", {"subsampling": 0, "quality": 100})
            if index % 2
            else ("authentic", {"quality": 90})
        )
        save(
            tmp_path / f"leaky/{name}/{index}.jpg",
            photos[0][top : top + 64, left : left + 64],
            **options,
        )
    return tmp_path / "leaky"


def test_the_controls_expose_an_accuracy_that_comes_from_saving(
    mfcn, saved_differently, splices, tmp_path
):
    data = "--data", saved_differently, "--data", splices
    result = json.loads(
        mfcn("drlbp", "crossval", *data, "--folds", 5, "--out", tmp_path / "o", "--json").out
    )
    leaky = result["datasets"]["leaky"]
    assert leaky["accuracy"]["mean"] > 0.95 and leaky["controls"]["header_only"]["accuracy"] == 1
    assert leaky["controls"]["reencoded"]["accuracy"] < 0.75 and "headers alone" in leaky["meaning"]
    assert (result["tampered"], result["authentic"], len(result["cross_dataset"])) == (53, 42, 4)
    assert set(result["groups"]["format"]) == {"JPEG", "PNG"} and (tmp_path / "o/roc.png").exists()
    assert result["groups"]["size"]["large"]["images"] == 23
    assert result["fpr"]["mean"] == pytest.approx(1 - result["tnr"]["mean"])


def test_a_fitted_model_saves_images_alike_by_default(mfcn, splices, tmp_path):
    mfcn("drlbp", "fit", "--data", splices, "--out", tmp_path / "model")
    assert load_model(tmp_path / "model")[0].jpeg_quality == 90
    printed = mfcn(
        "drlbp",
        "predict",
        splices / "images",
        splices / "authentic",
        "--model",
        tmp_path / "model",
        "--json",
    )
    images = json.loads(printed.out)["images"]
    assert (
        np.mean([("/images/" in i["path"]) == (i["verdict"] == "possible splice") for i in images])
        > 0.9
    )
