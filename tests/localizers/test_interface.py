import io
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
from PIL import Image

from mfcn_jax import InputError, Localizer, evaluate, open_dataset
from mfcn_jax.datasets.samples import Dataset
from mfcn_jax.errors import NotApplicable
from mfcn_jax.localizers import named
from mfcn_jax.localizers.interface import Prediction, Predictor


def red(image):
    return image[..., 0]


class Red(Predictor):
    thread_safe = True

    def predict(self, photo):
        return red(photo.interior)


class NeedsJpeg(Predictor):
    def predict(self, photo):
        if not (photo.content or b"").startswith(b"\xff\xd8"):
            raise NotApplicable("it is no JPEG file")
        np.testing.assert_array_equal(Image.open(io.BytesIO(photo.content)), photo.pixels)
        return Prediction(score=0.25)


def test_a_localiser_without_a_network_never_imports_jax(splices, tmp_path):
    (tmp_path / "mine.py").write_text("def red(image):\n    return image[..., 0] / 255\n")
    code = f"""
import sys
from mfcn_jax.cli.main import main
for command in "locate {splices}/images --out out", "evaluate --data {splices}":
    sys.argv = ["mfcn", *command.split(), "--model", "mine:red"]
    try:
        main()
    except SystemExit as ending:
        assert not ending.code
assert "jax" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-P", "-c", code], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert len(list(tmp_path.glob("out/maps/*.png"))) == 23


def test_one_line_adds_a_method_whose_name_wins_over_a_folder(monkeypatch, tmp_path, photos):
    monkeypatch.setattr(named, "Red", Red, raising=False)
    monkeypatch.setitem(named.BUILT_IN, "red", f"{named.__name__}:Red")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "red").mkdir()
    np.testing.assert_array_equal(Localizer.load("red")(photos[0]).levels, red(photos[0]))


def test_a_jpeg_perturbation_makes_new_bytes_and_any_other_leaves_none(splices):
    result = evaluate(splices, NeedsJpeg(), perturb=["blur=1", "jpeg=70"])
    assert result.per_image["score"].tolist() == [0.25] * 35
    for perturb in [], ["jpeg=70", "blur=1"]:
        with pytest.raises(InputError, match="not checked: it is no JPEG file"):
            evaluate(splices, NeedsJpeg(), perturb=perturb)
    with pytest.raises(NotApplicable):
        Localizer(NeedsJpeg())(splices / "images/s1.png")


def test_a_verdict_is_fitted_on_a_localisers_own_scores(splices):
    tampered = {s.read()[0].tobytes(): s.tampered for s in open_dataset(splices).samples}
    plain = Localizer(lambda x: Prediction(score=0.6 + 0.3 * tampered[x.tobytes()]))
    assert evaluate(splices, plain).image == {"auc": 1, "tpr": 1, "fpr": 1}
    fitted = plain.fitted(splices)
    assert evaluate(splices, fitted).image == {"auc": 1, "tpr": 1, "fpr": 0}
    assert evaluate(splices, fitted).protocol["trained_on"]["validation"] == 35
    assert (fitted.verdict.authentic, fitted.verdict.tampered) == (12, 23)
    with pytest.raises(InputError, match="of each class"):
        plain.fitted(Dataset("few", "photos", open_dataset(splices).samples[:4]))


@pytest.mark.parametrize("method", [red, Red()])
def test_what_is_not_photo_counts_in_neither_score_nor_mask(rng, method):
    photo = rng.integers(150, size=(40, 60, 3), dtype=np.uint8)
    bare, localizer = Localizer(method)(photo), Localizer(method)
    framed = localizer(np.pad(photo, [(30, 30), (9, 9), (0, 0)], constant_values=255))
    assert framed.score == bare.score and framed.mask.sum() == bare.mask.sum() > 0
    rgba = np.dstack([photo // 2, np.full((40, 60), 255, np.uint8)])
    rgba[:9, :9] = 255, 255, 255, 0
    assert localizer(rgba).verdict == "nothing found"


@pytest.mark.parametrize(
    "answer",
    [None, np.zeros((3, 3)), np.full((72, 80), np.nan), Prediction(), Prediction(score=1.5)],
)
def test_a_bad_answer_for_one_photo_ends_the_job(splices, answer):
    with pytest.raises(InputError, match="no usable answer"):
        evaluate(splices, lambda image: answer if len(image) == 72 else red(image))


def test_arrays_and_files_may_be_reused_by_whoever_gives_them(tmp_path, save):
    frame, result = np.zeros((8, 8, 3), np.uint8), np.zeros((8, 8), np.float32)

    def frames():
        for level in range(2, 40):
            frame[:] = level
            yield frame if level % 2 else save(tmp_path / "frame.png", frame)

    def into_one_array(image):
        assert threading.current_thread() is threading.main_thread()
        return np.divide(red(image), 255, out=result)

    results = list(Localizer(into_one_array).each(frames()))
    assert [round(255 * found.probability[0, 0]) for found in results] == list(range(2, 40))


def test_each_gives_the_results_before_a_bad_image_and_then_names_it(tmp_path, photos):
    (tmp_path / "cut.jpg").write_bytes(b"no")
    results = Localizer(red).each([photos[0], photos[1], tmp_path / "cut.jpg", photos[0]])
    for photo in photos:
        np.testing.assert_array_equal(next(results).levels, red(photo))
    with pytest.raises(InputError, match=r"cut\.jpg"):
        next(results)


def test_memory_is_bounded_by_pixels_and_not_by_cores(splices, monkeypatch):
    monkeypatch.setattr("mfcn_jax.parallel.cores", lambda: 16)
    monkeypatch.setattr("mfcn_jax.parallel.pixel_budget", lambda: 2 * 72 * 80)
    alive, most = [], []

    class Watching(Predictor):
        def prepare(self, source):
            alive.append(weakref.ref(source.photo))
            return super().prepare(source)

        def predict(self, photo):
            most.append(sum(reference() is not None for reference in alive))
            return red(photo.pixels)

    assert evaluate(splices, Watching()).tampered == 23 and max(most) <= 4
