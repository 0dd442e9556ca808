import json
import signal
import subprocess
import sys
import time

import pytest

from mfcn_jax import open_dataset
from mfcn_jax.decoding.images import read_image


def test_importing_is_light_and_drlbp_needs_no_jax():
    code = """
import sys, mfcn_jax, mfcn_jax.cli.main
assert "numpy" not in sys.modules
import mfcn_jax.workflows.drlbp, mfcn_jax.workflows.compare
assert "jax" not in sys.modules
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("locate missing.jpg --out o --model MODEL", "missing.jpg does not exist"),
        ("locate empty --out o --model MODEL", "no image to read"),
        ("locate DATA --out file/o --model MODEL", "file/o"),
        ("locate DATA --out o --model file", "file is damaged"),
        ("locate DATA --out o --model empty", "not a finished run"),
        ("locate DATA --out o --model MODEL --method edge", "nearest is"),
        ("evaluate --data missing", "missing does not exist"),
        ("evaluate --data file", "not a manifest"),
        ("evaluate --data DATA --maps empty", "no map"),
        ("compare --data DATA --out o --maps missing", "not a folder of maps"),
        ("train small --data DATA --out o", "built-in recipe"),
        ("train file --data DATA --out o", "holds no setting"),
        ("train tiny --out o", "nothing to train on"),
        ("train tiny --data DATA --out o --set forge.blended=1", "without --photos"),
        ("train tiny --data DATA --out o --objects empty", "without --photos"),
        ("train tiny --data DATA --out file/o", "file/o"),
        ("evaluate --data DATA --model MODEL --out file/o", "file/o"),
        ("compare --data DATA --model MODEL --out file/o", "file/o"),
        ("data forge DATA --out file/o", "file/o"),
        ("drlbp crossval --data DATA --out file/o", "file/o"),
        ("drlbp fit --data DATA --out file/o", "file"),
        ("demo --out file/o", "file/o"),
        ("train tiny --data DATA --out o --processes 2", "go together"),
        ("data audit empty", "no known layout"),
        ("data forge empty --out o", "holds no image"),
        ("data forge DATA --out o --objects empty --set forge.objects=0", "no effect"),
        ("data audit DATA DATA", "given twice"),
        ("drlbp fit --data DATA --data DATA --out o", "given twice"),
        ("data masks DATA --out o", "shares a group"),
        ("drlbp crossval --data DATA --folds 20", "lower --folds"),
        ("drlbp fit --data DATA --out file", "is not from `mfcn drlbp fit`"),
        ("drlbp predict DATA --model MODEL", "not a DWT-DRLBP model"),
        ("bench --size 256", "like 256x384"),
    ],
)
def test_bad_input_gets_one_line(
    mfcn, tmp_path, monkeypatch, splices, model_file, command, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "file").touch()
    printed = mfcn(
        *({"DATA": splices, "MODEL": model_file}.get(w, w) for w in command.split()), status=2
    )
    assert message in printed.err and printed.err.count("\n") == 1 and not printed.out


def test_a_forged_set_is_a_dataset_that_only_the_same_job_completes(mfcn, tmp_path, save, photos):
    for index, photo in enumerate([*photos, photos[0][:20, :30]]):
        save(tmp_path / f"photos/{index}.jpg", photo)
    forge = "data", "forge", tmp_path / "photos", "--out", tmp_path / "set", "--size", 64
    mfcn(*forge, "--count", 24)
    before = {file: file.read_bytes() for file in tmp_path.glob("set/[im]*/*.png")}
    lost, kept = min(tmp_path.glob("set/masks/*.png")), tmp_path / "set/images/000023.png"
    written = kept.stat().st_mtime_ns
    lost.unlink()
    mfcn(*forge, "--count", 24)
    assert "count was 24 and is now 25" in mfcn(*forge, "--count", 25, status=2).err
    save(tmp_path / "photos/0.jpg", photos[0][::-1])
    assert "photos differs" in mfcn(*forge, "--count", 24, status=2).err
    assert {file: file.read_bytes() for file in before} == before
    assert kept.stat().st_mtime_ns == written
    dataset = open_dataset(tmp_path / "set")
    assert {sample.traits.get("kind") for sample in dataset} == {None, "splice", "copy-move"}
    assert len(dataset) == 24 and all(
        sample.read()[1].any() == sample.tampered for sample in dataset
    )


def test_ctrl_c_says_so_and_keeps_whole_files_and_their_results(
    start_mfcn, tmp_path, splices, model_file
):
    (tmp_path / "photos").mkdir()
    for index in range(1000):
        (tmp_path / f"photos/{index}.png").write_bytes((splices / "images/s1.png").read_bytes())
    out = tmp_path / "out"
    # A shell has its background jobs ignore Ctrl-C, and their children inherit that.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = start_mfcn("locate", tmp_path / "photos", "--model", model_file, "--out", out)
    signal.signal(signal.SIGINT, previous)
    while process.poll() is None and len(list(out.glob("maps/*.png"))) < 10:
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    assert process.communicate()[1].strip() == "mfcn: interrupted" and process.returncode == 130
    assert all(read_image(file).shape == (72, 80, 3) for file in out.rglob("*.png"))
    results = json.loads((out / "results.json").read_text())
    assert results["images"] and all((out / image["map"]).exists() for image in results["images"])
    assert not (out / ".mfcn/lock").exists() and not any(out.rglob("*.partial"))
