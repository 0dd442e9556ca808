import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from sklearn import metrics

from benchmarks.scores import sklearn_scores
from mfcn_jax import InputError
from mfcn_jax.evaluation.perturbations import Perturbation
from mfcn_jax.evaluation.scores import count_levels, floor_counts, image_auc, peak, pixel_scores
from mfcn_jax.evaluation.verdict import Verdict


@given(st.integers(0, 999), st.sampled_from([1, 16, 128]), st.floats(-1, 1))
def test_scores_match_scikit_learn(seed, step, skill):
    rng = np.random.default_rng(seed)
    mask = rng.random((9, 14)) < rng.random()
    mask[0, :2] = True, False
    levels = (rng.normal(128 + 99 * skill * mask, 60).clip(0, 255) // step * step).astype(np.uint8)
    counts = count_levels(levels, mask)
    assert pixel_scores(counts) == pytest.approx(sklearn_scores(levels, mask))
    assert peak(counts) == pytest.approx(np.sort(levels, None)[-2:].mean() / 255)
    assert image_auc(levels[mask], levels[~mask]) == pytest.approx(
        metrics.roc_auc_score(mask.ravel(), levels.ravel())
    )


def test_best_scores_are_the_best_over_every_threshold(rng):
    mask = rng.random((20, 20)) < 0.3
    levels = (rng.integers(12, size=mask.shape) * 15 + 60 * mask).astype(np.uint8)
    found = pixel_scores(count_levels(levels, mask))
    for name, score in ("f1_best", metrics.f1_score), ("mcc_best", metrics.matthews_corrcoef):
        assert found[name] == pytest.approx(
            max(score(mask.ravel(), levels.ravel() >= t) for t in np.unique(levels))
        )
    floor = pixel_scores(floor_counts(count_levels(levels, mask)))
    assert floor == pytest.approx(sklearn_scores(np.full_like(levels, 255), mask))


def test_scores_that_do_not_exist_are_not_numbers():
    levels = np.full((4, 4), 200, np.uint8)
    assert np.isnan(list(pixel_scores(count_levels(levels, levels < 0)).values())).all()
    whole = pixel_scores(count_levels(levels, levels > 0))
    assert whole["f1"] == 1 and np.isnan(whole["auc"])
    assert image_auc(np.ones(3), np.ones(0)) is None


def test_a_fitted_verdict_limits_false_alarms_where_half_would_flag_everything(rng):
    tampered = np.arange(400) < 220
    peaks = rng.uniform(0.6, 0.9, 400) + 0.1 * tampered
    rule = Verdict.fit(peaks, tampered)
    flagged = rule.score(peaks) >= rule.threshold
    assert rule.false_alarms == flagged[~tampered].mean() <= 0.05
    assert rule.detections == flagged[tampered].mean() > 0.25
    assert (rule.authentic, rule.tampered) == (180, 220)
    assert Verdict.fit(peaks[:200], tampered[:200]) == Verdict()


def test_test_time_perturbations_have_their_units(photos):
    image = photos[0] // 2 + 64
    noisy = Perturbation.parse("noise=25")(image)
    snr = 10 * np.log10(np.mean(image**2.0) / np.mean((noisy - image.astype(float)) ** 2))
    assert snr == pytest.approx(25, abs=0.05)
    np.testing.assert_array_equal(Perturbation.parse("noise=25")(image), noisy)
    expected = ndimage.gaussian_filter(image.astype(float), (1.5, 1.5, 0))
    np.testing.assert_allclose(Perturbation.parse("blur=1.5")(image), expected, atol=0.51)
    assert str(Perturbation.parse("blur=1.5")) == "blur of sigma 1.5 px"


@pytest.mark.parametrize("text", ["jpg=70", "jpeg", "jpeg=0", "jpeg=0.7", "blur=nan", "noise=loud"])
def test_a_bad_perturbation_is_refused(text):
    with pytest.raises(InputError, match=r"jpeg|blur|noise"):
        Perturbation.parse(text)
