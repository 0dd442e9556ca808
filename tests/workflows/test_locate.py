import base64
import csv
import io
import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image

from mfcn_jax import InputError, Localizer, evaluate
from mfcn_jax.errors import NotApplicable
from mfcn_jax.localizers.interface import Prediction, Predictor
from mfcn_jax.storage.folder import Folder
from mfcn_jax.workflows import locate as workflow


class Red(Predictor):
    """The red channel as a map. It records what it is shown, and can be interrupted."""

    repeatable = True

    def __init__(self, stop_after=None):
        self.shown, self._stop_after = [], stop_after

    def predict(self, photo):
        if len(self.shown) == self._stop_after:
            raise KeyboardInterrupt
        self.shown.append(photo.sha256)
        return photo.pixels[..., 0]


@pytest.fixture
def noise(save, rng):
    return lambda path: save(path, rng.integers(256, size=(20, 30, 3), dtype=np.uint8))


def saved_results(out):
    return json.loads((out / "results.json").read_text())


def assert_maps_are_their_photos(out, count):
    images = saved_results(out)["images"]
    assert len(images) == len({image["map"].casefold() for image in images}) == count
    for image in images:
        expected = np.asarray(Image.open(image["path"]))[..., 0]
        np.testing.assert_array_equal(Image.open(out / image["map"]), expected)
    assert (out / "report.html").read_text().count("<img") == count


@pytest.fixture
def locate(mfcn, model_file):
    return lambda *arguments, **options: mfcn(
        "locate", "--model", model_file, *arguments, **options
    )


def test_a_messy_folder_twice(locate, tmp_path, save, photos, monkeypatch):
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "SecretCamera"
    awkward = '<img src=x onerror="alert(1)">&\x1b[31m.png'
    save(tmp_path / "phone.JPG", photos[0][:40, :60], exif=exif)
    for name in "a/same.png", "b/same.png", "b/Same.webp", awkward:
        save(tmp_path / name, photos[1][:1, :300])
    (tmp_path / "broken.jpg").write_bytes(b"no")
    (tmp_path / "notes.txt").touch()
    monkeypatch.chdir(tmp_path)
    printed = locate(".", "--out", "results", status=1)
    assert "broken.jpg" in printed.err and "\x1b" not in printed.out
    result = json.loads(locate(".", "--out", "results", "--json", status=1).out)
    assert len({image["map"].lower() for image in result["images"]}) == len(result["images"]) == 5
    assert (result["passed_over"], len(result["failed"])) == (4, 1)  # With the last results.
    assert [i["score"] for i in result["images"]] == sorted(
        (i["score"] for i in result["images"]), reverse=True
    )
    levels, mask = (
        np.asarray(Image.open(f"results/{kind}/phone.png")) for kind in ("maps", "masks")
    )
    assert levels.shape == (60, 40)
    flagged = next(i for i in result["images"] if "phone" in i["map"])["verdict"] != "nothing found"
    np.testing.assert_array_equal(mask, (levels >= 128) * 255 * flagged)
    with open("results/results.csv") as table:
        rows = list(csv.DictReader(table))
    assert [row["map"] for row in rows] == [i["map"] for i in result["images"]] + [""] * 5
    page = (tmp_path / "results/report.html").read_text()
    assert "&lt;img src=x" in page and "<img src=x" not in page
    assert result["model_sha256"] in page and result["images"][0]["sha256"] in page
    assert "notes.txt" not in page and "not images: 4" in page and "broken.jpg" in page
    assert "notes.txt" in printed.err and any("notes.txt" in row["path"] for row in rows)
    assert "SecretCamera" not in page and str(tmp_path) not in page and "http:" not in page


def test_nobodys_files_are_overwritten(locate, tmp_path, splices):
    data = shutil.copytree(splices, tmp_path / "data")
    assert "not written by" in locate(data / "images", "--out", data, status=2).err
    assert (data / "masks/s1.png").read_bytes() == (splices / "masks/s1.png").read_bytes()
    locate(data / "images/s1.png", "--out", tmp_path / "out")
    assert (
        "is an input"
        in locate(tmp_path / "out/maps/s1.png", "--out", tmp_path / "out", status=2).err
    )
    (tmp_path / "report.html").write_text("mine")
    locate(data / "images/s1.png", "--out", tmp_path, status=2)
    assert (tmp_path / "report.html").read_text() == "mine"


@pytest.mark.slow
def test_the_demo_finds_its_splice(mfcn, tmp_path):
    from mfcn_jax.workflows.demo import splice

    spliced, original = json.loads(mfcn("demo", "--out", tmp_path, "--json").out)["images"]
    assert (spliced["verdict"], original["verdict"]) == ("possible splice", "nothing found")
    levels, truth = np.asarray(Image.open(tmp_path / "maps/spliced.png")), splice()[2]
    assert (levels[truth] >= 128).mean() > 0.95 and (levels[~truth] >= 128).mean() < 0.1


def test_a_second_locate_adds_to_the_first(tmp_path, noise):
    for name in "a/0.png", "a/1.png", "b/0.png", "b/0-2.png":
        noise(tmp_path / name)
    (tmp_path / "a/cut.jpg").write_bytes(b"no")
    workflow.locate([tmp_path / "a"], out := tmp_path / "out", Localizer(Red()))
    second = workflow.locate([tmp_path / "b"], out, Localizer(red := Red()))
    assert (len(second["images"]), second["failed"], second["earlier"]) == (2, [], 2)
    assert len(red.shown) == 2 and len(saved_results(out)["failed"]) == 1
    assert_maps_are_their_photos(out, 4)
    with pytest.raises(InputError, match="model was"):
        workflow.locate([tmp_path / "b"], out, Localizer(lambda image: image[..., 1]))
    assert_maps_are_their_photos(out, 4)


def test_only_what_changed_is_checked_again(tmp_path, noise):
    for index in range(5):
        noise(tmp_path / f"a/{index}.png")
    workflow.locate([tmp_path / "a"], out := tmp_path / "out", Localizer(Red()))
    (tmp_path / "a").rename(tmp_path / "moved")
    workflow.locate([tmp_path / "moved"], out, Localizer(red := Red()))
    assert red.shown == []
    noise(tmp_path / "moved/1.png")
    (out / "maps/2.png").unlink()
    (out / "masks/3.png").unlink()
    workflow.locate([tmp_path / "moved"], out, Localizer(red))
    assert len(red.shown) == 3
    assert_maps_are_their_photos(out, 5)


def test_a_functions_maps_are_never_reused(tmp_path, noise):
    photo = noise(tmp_path / "a.png")
    for channel in 1, 0:
        workflow.locate([photo], tmp_path / "out", Localizer(lambda x, c=channel: x[..., c]))
    assert_maps_are_their_photos(tmp_path / "out", 1)


@pytest.mark.parametrize("killed", [False, True])
def test_an_interrupted_locate_keeps_what_it_finished_and_goes_on(
    tmp_path, noise, monkeypatch, killed
):
    monkeypatch.setattr("mfcn_jax.parallel.cores", lambda: 1)
    for index in range(12):
        noise(tmp_path / f"data/authentic/{index}.png")
    with pytest.raises(KeyboardInterrupt):
        workflow.locate([tmp_path / "data"], out := tmp_path / "out", Localizer(Red(8)))
    kept = len(saved_results(out)["images"])
    assert 5 <= kept <= 8 and saved_results(out)["pending"] == 12 - kept
    assert "interrupted" in (out / "report.html").read_text()
    if killed:
        for name in "results.json", "results.csv", "report.html":
            (out / name).unlink()
    assert evaluate(tmp_path / "data", maps=out).authentic == kept
    workflow.locate([tmp_path / "data"], out, Localizer(red := Red()))
    assert len(red.shown) == 12 - kept and saved_results(out)["pending"] == 0
    assert_maps_are_their_photos(out, 12)


def test_a_folder_of_the_first_release_is_added_to(tmp_path, noise):
    workflow.locate([noise(tmp_path / "a/0.png")], out := tmp_path / "out", Localizer(Red()))
    results, new = saved_results(out), ("name", "map_sha256", "frame", "frames", "box", "made_by")
    results["images"] = [{k: v for k, v in results["images"][0].items() if k not in new}]
    for key in "not_checked", "passed_over_files", "pending":
        del results[key]
    (out / "results.json").write_text(json.dumps(results))
    for hidden in ".mfcn", ".previews":
        shutil.rmtree(out / hidden)
    unlisted = noise(out / "maps/1.png").read_bytes()
    photos = [noise(tmp_path / "b/0.png"), noise(tmp_path / "b/1.png")]
    (out / "results.json").write_text(json.dumps(results | {"model_sha256": "a network's"}))
    with pytest.raises(InputError, match="model_sha256"):
        workflow.locate(photos, out, Localizer(Red()))
    (out / "results.json").write_text(json.dumps(results))
    workflow.locate(photos, out, Localizer(Red()))
    assert_maps_are_their_photos(out, 3)
    assert (out / "maps/1.png").read_bytes() == unlisted


@pytest.mark.parametrize(("score", "share"), [(0.49, 0), (0.5, 0.25)])
def test_the_mask_and_the_outline_agree_with_the_verdict(tmp_path, save, score, share):
    levels = np.zeros((64, 64), np.uint8)
    levels[16:48, 16:48] = 200
    photo = save(tmp_path / "a.png", np.zeros((64, 64, 3), np.uint8))
    localizer = Localizer(lambda _: Prediction(levels, score))
    (entry,) = workflow.locate([photo], out := tmp_path / "out", localizer)["images"]
    assert (entry["score"], entry["spliced_share"]) == (score, share)
    np.testing.assert_array_equal(Image.open(out / "maps/a.png"), levels)
    assert np.mean(Image.open(out / "masks/a.png")) == 255 * share
    picture = re.search('base64,([^"]*)', (out / "report.html").read_text())[1]
    overlay = np.asarray(Image.open(io.BytesIO(base64.b64decode(picture))).convert("L"))[:, 72:]
    assert (overlay.max() > 200) == bool(share)


def test_frames_and_photos_that_cannot_be_judged_are_named(mfcn, tmp_path, noise, monkeypatch):
    class Wide(Predictor):
        def predict(self, photo):
            if photo.frames == 1:
                raise NotApplicable("it is no film")
            return Prediction(score=0.9)

    first, second = (Image.open(noise(tmp_path / f"{name}.png")) for name in "ab")
    first.save(tmp_path / "film.tif", save_all=True, append_images=[second, second])
    monkeypatch.setattr(workflow, "Wide", Wide, raising=False)
    model = "--model", f"{workflow.__name__}:Wide", "--out", tmp_path / "out"
    printed = mfcn("locate", tmp_path / "a.png", tmp_path / "film.tif", *model, "--json")
    results, page = json.loads(printed.out), (tmp_path / "out/report.html").read_text()
    assert [(i["frame"], i["frames"]) for i in results["images"]] == [(0, 3)]
    assert results["failed"] == [] and len(results["not_checked"]) == 1
    for text in printed.err, page:
        assert "frame 1 of 3" in text and "a.png: it is no film" in text
    assert "not checked" in (tmp_path / "out/results.csv").read_text()


def test_the_page_names_no_folder_above_those_given(tmp_path, noise):
    photos = [noise(tmp_path / "client one/case/1.png"), noise(tmp_path / "client: two/1.png")]
    (broken := tmp_path / "client: two/2.png").write_bytes(b"no")
    (document := tmp_path / "client one/will.docx").write_bytes(b"no")
    workflow.locate([*photos, broken, document], tmp_path / "out", Localizer(Red()))
    page = (tmp_path / "out/report.html").read_text()
    assert "2.png" in page and not re.search(f"client|will[.]|{tmp_path.name}", page)


def test_a_map_that_was_replaced_just_before_a_kill_is_not_scored(tmp_path, noise, monkeypatch):
    original = (photo := noise(tmp_path / "data/authentic/a.png")).read_bytes()
    workflow.locate([photo], out := tmp_path / "out", Localizer(Red()))
    results = saved_results(out)
    del results["images"][0]["map_sha256"]  # As version 0.1.0 wrote it.
    (out / "results.json").write_text(json.dumps(results))
    shutil.rmtree(out / ".mfcn")

    def write_and_die(folder, name, content, write=Folder.write):
        write(folder, name, content)
        if name.startswith("maps/"):
            raise KeyboardInterrupt

    monkeypatch.setattr(Folder, "write", write_and_die)
    with pytest.raises(KeyboardInterrupt):
        workflow.locate([noise(photo)], out, Localizer(Red()))
    photo.write_bytes(original)
    with pytest.raises(InputError, match="was changed"):
        evaluate(tmp_path / "data", maps=out)
