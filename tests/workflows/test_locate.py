import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image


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
    np.testing.assert_array_equal(mask, (levels >= 128) * 255)
    with open("results/results.csv") as table:
        rows = list(csv.DictReader(table))
    assert [row["map"] for row in rows] == [i["map"] for i in result["images"]] + [""] * 5
    page = (tmp_path / "results/report.html").read_text()
    assert "&lt;img src=x" in page and "<img src=x" not in page
    assert result["model_sha256"] in page and result["images"][0]["sha256"] in page
    assert "notes.txt" in page and "broken.jpg" in page
    assert "SecretCamera" not in page and str(tmp_path) not in page and "http:" not in page


def test_nobodys_files_are_overwritten(locate, tmp_path, splices):
    data = shutil.copytree(splices, tmp_path / "data")
    assert "did not write" in locate(data / "images", "--out", data, status=2).err
    assert (data / "masks/s1.png").read_bytes() == (splices / "masks/s1.png").read_bytes()
    locate(data / "images/s1.png", "--out", tmp_path / "out")
    assert (
        "is an input"
        in locate(tmp_path / "out/maps/s1.png", "--out", tmp_path / "out", status=2).err
    )
    (tmp_path / "report.html").write_text("mine")
    locate(data / "images/s1.png", "--out", tmp_path, status=2)
    assert (tmp_path / "report.html").read_text() == "mine"


def test_the_demo_finds_its_splice(mfcn, tmp_path):
    from mfcn_jax.workflows.demo import splice

    spliced, original = json.loads(mfcn("demo", "--out", tmp_path, "--json").out)["images"]
    assert (spliced["verdict"], original["verdict"]) == ("possible splice", "nothing found")
    levels, truth = np.asarray(Image.open(tmp_path / "maps/spliced.png")), splice()[2]
    assert (levels[truth] >= 128).mean() > 0.95 and (levels[~truth] >= 128).mean() < 0.1
