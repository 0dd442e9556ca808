import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from mfcn_jax.errors import InputError
from mfcn_jax.storage import paths
from mfcn_jax.storage.folder import claim, claim_file, holds_predictions, notes_of
from mfcn_jax.storage.output import MARKER


@pytest.fixture
def out(place):
    return f"{place}/out [1]"


def put(folder, name, content=b"theirs"):
    path = paths.join(folder, name)
    paths.make_folder(paths.parent(path))
    paths.write_bytes(path, content)
    return path


def job(out, command="locate", names=("maps/a.png", "results.json"), content=b"ours", **identity):
    with claim(out, command, identity) as folder:
        folder.reserve(names)
        for name in names:
            folder.write(name, content)


def test_the_same_job_refreshes_and_another_is_refused_with_what_differs(out):
    job(out, model="a", sides=(1, 2))
    job(out, content=b"again", model="a", sides=(1, 2))
    with pytest.raises(InputError, match='model was "a" and is now "b"'):
        job(out, content=b"other", model="b", sides=(1, 2))
    with pytest.raises(InputError, match="threshold was null and is now 1"):
        job(out, content=b"other", model="a", sides=(1, 2), threshold=1)
    assert paths.read_bytes(f"{out}/maps/a.png") == b"again"


def test_another_command_is_added_unless_it_needs_the_same_names(out):
    job(out, "data forge", ["masks/a.png", "manifest.csv"])
    job(out, "evaluate", ["report.html"])
    for name in "masks/a.png", "masks/b.png":
        with pytest.raises(InputError, match="masks belongs to `mfcn data forge`"):
            job(out, "locate", ["maps/a.png", name])
    with pytest.raises(InputError, match=r"report\.html belongs to `mfcn evaluate`"):
        job(out, "locate", ["report.html"])
    with pytest.raises(InputError, match="belongs to `mfcn data forge`"):
        job(f"{out}/masks", "evaluate", ["scores.csv"])
    assert paths.listing(out) == ([".mfcn", "masks"], ["manifest.csv", "report.html"])


@pytest.mark.parametrize("theirs", ["results.json", "maps/a.png", "maps/other.png", "maps"])
def test_a_users_file_is_neither_replaced_nor_joined_by_ours(out, theirs):
    path = put(out, theirs)
    with pytest.raises(InputError, match="not written by this job"):
        job(out)
    with pytest.raises(InputError, match="not written by this job"), claim(out, "locate") as folder:
        folder.remove(theirs)
        folder.write("results.json" if theirs == "results.json" else "maps/a.png", b"ours")
    assert paths.read_bytes(path) == b"theirs"
    assert [name for _, _, names in paths.walk(out) for name in names] == [paths.name(theirs)]


def test_a_file_that_the_user_has_changed_is_theirs_but_an_emptied_one_is_written_again(out):
    job(out)
    edited = put(out, "maps/a.png")
    with pytest.raises(InputError, match="was changed after"):
        job(out)
    with claim(out, "locate") as folder:
        assert folder.holds("results.json") and not folder.holds("maps/a.png")
        folder.remove("maps/a.png")
        folder.remove("results.json")
    assert paths.read_bytes(edited) == b"theirs" and not paths.exists(f"{out}/results.json")
    put(out, "maps/a.png", b"")
    job(out)
    assert paths.read_bytes(edited) == b"ours"


def test_true_masks_put_in_place_of_our_subfolder_are_not_joined_by_predictions(out):
    job(out, names=["masks/a.png", "results.json"])
    paths.remove_tree(f"{out}/masks")
    put(out, "masks/b.png")
    with pytest.raises(InputError, match=r"b\.png was not written"):
        job(out, names=["masks/a.png"])
    assert not holds_predictions(f"{out}/masks")


def test_a_folder_emptied_by_the_user_takes_any_job(out):
    names = ["maps/a.png", ".previews/a.jpg", "results.json"]
    job(out, names=names, model="a")
    paths.remove_tree(f"{out}/maps")
    paths.remove(f"{out}/results.json")
    job(out, names=names, content=b"new", model="b")
    assert paths.read_bytes(f"{out}/results.json") == b"new"


def test_inputs_are_never_written_over(out):
    job(out)
    with pytest.raises(InputError, match="is an input"):
        claim(out, "locate", inputs=[f"{out}/maps/a.png"]).__enter__()


def test_a_job_that_must_be_alone_starts_only_in_an_empty_folder(out):
    put(out, ".DS_Store")
    with claim(out, "train", alone=True) as folder:
        folder.own("checkpoints", "metrics.jsonl")
        put(out, "checkpoints/1/data")
    put(out, "notes.txt")
    with claim(out, "train", alone=True) as folder:
        folder.remove("checkpoints")
    assert not paths.exists(f"{out}/checkpoints")
    with pytest.raises(InputError, match=r"such as notes\.txt"):
        claim(out, "data forge", alone=True).__enter__()


def test_a_job_that_stopped_before_its_first_file_starts_again(out, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr("mfcn_jax.storage.folder.Folder._check_file", None)
        job(out, "data forge")
    with claim(out, "data forge", {"seed": 1}, alone=True) as folder:
        folder.write("maps/a.png", b"ours")
    assert paths.read_bytes(f"{out}/maps/a.png") == b"ours"


def test_only_a_job_itself_may_start_another_in_a_subfolder_that_it_may_delete(out):
    with claim(out, "train") as folder:
        folder.own("validation")
        job(f"{out}/validation", "data forge", ["manifest.csv"])
    with pytest.raises(InputError, match="belongs to `mfcn train`"):
        job(f"{out}/validation/scores", "evaluate", ["scores.csv"])
    job(f"{out}/scores", "evaluate", ["scores.csv"])


def test_a_second_writer_is_refused(out):
    with claim(out, "locate"), pytest.raises(InputError, match=f"process {os.getpid()}"):
        job(out, "evaluate", ["scores.csv"])


def test_a_job_that_writes_nothing_leaves_nothing(tmp_path):
    with pytest.raises(KeyError), claim(tmp_path / "a" / "b", "locate"):
        raise KeyError
    assert not any(tmp_path.iterdir())


def test_a_killed_job_keeps_its_files_and_notes_and_frees_the_folder(tmp_path):
    program = """
import os, sys
from mfcn_jax.storage.folder import claim
with claim(sys.argv[1], "locate", {"model": "a"}) as folder:
    folder.write("maps/caf\\udce9.png", b"first")
    folder.note("caf\\udce9", {"score": 0.5})
    os.replace = lambda *_: os.kill(os.getpid(), 9)
    folder.write("maps/caf\\udce9.png", b"second")
"""
    assert subprocess.run([sys.executable, "-c", program, tmp_path]).returncode == -signal.SIGKILL
    with open(next(tmp_path.glob(".mfcn/*.journal")), "ab") as journal:
        journal.write(b'\n["locate", "no\0\0\0')
    assert notes_of(tmp_path, "locate") == {"caf\udce9": {"score": 0.5}}
    with pytest.raises(InputError, match="model was"):
        job(tmp_path, model="b")
    job(tmp_path, names=["maps/caf\udce9.png"], content=b"third", model="a")
    assert sorted(os.listdir(tmp_path / "maps")) == [MARKER, "caf\udce9.png"]
    assert (tmp_path / "maps/caf\udce9.png").read_bytes() == b"third"
    assert os.listdir(tmp_path / ".mfcn") == ["record.json"]


def test_predictions_are_told_from_truth_even_after_a_move(tmp_path):
    job(tmp_path / "found", names=["masks/a.png"])
    job(tmp_path / "forged", "data forge", ["masks/a.png"])
    shutil.move(tmp_path / "found/masks", tmp_path / "Gt")
    assert holds_predictions(tmp_path / "Gt")
    assert not holds_predictions(tmp_path / "forged/masks")


def old_results(out):
    images = [{"map": "maps/a.png", "mask": "masks/a.png"}]
    results = {"format": 1, "images": images, "model_sha256": "a", "versions": {}}
    put(out, "results.json", json.dumps(results).encode())
    for part in "maps", "masks":
        put(out, f"{part}/a.png", b"old")
        put(out, f"{part}/{MARKER}", b"")


def test_results_without_a_record_are_recognised(out):
    old_results(out)
    put(out, "maps/unlisted.png")
    assert holds_predictions(f"{out}/masks")
    with pytest.raises(InputError, match="model_sha256 was"):
        job(out, model_sha256="b")
    job(out, model_sha256="a", precision="float32")
    assert paths.read_bytes(f"{out}/maps/a.png") == b"ours"
    with pytest.raises(InputError, match="not written by this job"):
        job(out, names=["maps/unlisted.png"], model_sha256="a", precision="float32")


def test_forged_masks_without_a_record_stay_truth(out):
    for name in "manifest.csv", "masks/a.png":
        put(out, name)
    for part in "maps", "masks":
        put(out, f"{part}/{MARKER}", b"")
    assert not holds_predictions(f"{out}/masks")
    with pytest.raises(InputError, match="not written by this job"):
        job(out, names=["masks/a.png"])


def test_a_summary_without_a_record_is_kept_when_it_is_replaced(out):
    put(out, "evaluation.json", b'{"protocol": {}}')
    job(out, "evaluate", ["evaluation.json"], data="b")
    assert paths.read_bytes(f"{out}/previous-1/evaluation.json") == b'{"protocol": {}}'
    assert paths.read_bytes(f"{out}/evaluation.json") == b"ours"


def test_a_stored_run_is_the_run_of_train(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "stored/run-1", tmp_path / "run")
    with claim(tmp_path / "run", "train", alone=True) as folder:
        folder.own("checkpoints")
        folder.write("recipe.toml", b"steps = 300")
    assert (tmp_path / "run/recipe.toml").read_bytes() == b"steps = 300"


def test_a_damaged_record_is_named_and_a_newer_one_is_refused(out, capsys):
    old_results(out)
    put(out, ".mfcn/record.json", b"\0" * 20)
    job(out, model_sha256="a")
    assert "record.json is damaged" in capsys.readouterr().err
    put(out, ".mfcn/record.json", b'{"format": 2}')
    with pytest.raises(InputError, match="newer"):
        job(out, model_sha256="a")


def test_a_single_file_is_replaced_only_by_the_same_job(out):
    def stored(path):
        content = paths.read_bytes(path)
        return json.loads(content) if content.startswith(b"{") else None

    def fit(name, **identity):
        with claim_file(f"{out}/{name}", "drlbp fit", identity, stored) as write:
            write(json.dumps(identity).encode())

    fit("svm", data="a")
    fit("svm", data="a")
    with pytest.raises(InputError, match='data was "a"'):
        fit("svm", data="b")
    put(out, "photo")
    with pytest.raises(InputError, match="is not from `mfcn drlbp fit`"):
        fit("photo", data="a")
    assert paths.listing(out) == ([], ["photo", "svm"])
    fit("svm", data="a", seed=1)
    assert paths.read_bytes(f"{out}/previous-1/svm") == b'{"data": "a"}'
