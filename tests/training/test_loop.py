import contextlib
import dataclasses
import json
import shutil
import signal
from pathlib import Path

import pytest

from mfcn_jax import InputError, Recipe, evaluate, open_dataset, train
from mfcn_jax.models.file import Model
from mfcn_jax.storage.folder import claim
from mfcn_jax.training.stepping import Stopped

RECIPE = Recipe.load(
    "tiny", ["steps=40", "checkpoint_every=5", "validate_every=10", "validation_share=0.25"]
)


def rows(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def contents(run):
    return {
        path: path.read_bytes()
        for path in run.rglob("*")
        if path.is_file() and ".mfcn" not in path.parts
    }


@pytest.fixture(scope="module")
def finished(tmp_path_factory, splices):
    return train(RECIPE, splices, tmp_path_factory.mktemp("runs") / "run").parent


def test_a_run_learns_and_leaves_its_files(finished, splices):
    first, *log = rows(finished)
    assert first["step"] == 0 and first["validation/f1_best"] < log[-1]["validation/f1_best"]
    assert [log[0]["learning_rate"], log[-1]["learning_rate"]] == pytest.approx(
        [3e-3 * 5 / 11, 3e-3]
    )
    assert first["wall_time"] < log[0]["wall_time"] and log[0]["gradient_norm"] > 0
    assert [row["step"] for row in log] == list(range(5, 45, 5))
    assert log[-1]["loss"] < 0.7 * log[0]["loss"] and 0 < log[-1]["predicted_share"] < 1
    assert log[-1]["validation/f1_best"] > log[-1]["validation/floor_f1"] + 0.1
    assert (
        0 <= log[-1]["data_wait"] < 1
        and next(finished.glob("events.out.tfevents.*")).stat().st_size
    )
    assert Recipe.load(finished / "recipe.toml") == RECIPE
    best = max(
        (row for row in log if row["step"] % 10 == 0), key=lambda row: row["validation/f1_best"]
    )
    assert {int(path.name) for path in (finished / "checkpoints").iterdir()} == {
        30,
        35,
        40,
        best["step"],
    }
    assert (finished / "best.safetensors").exists() == (best["step"] != 40)
    trained, held = (
        {s.image for s in open_dataset(finished / n)} for n in ("train.csv", "validation.csv")
    )
    assert len(trained | held) == 35 and not trained & held
    seen = evaluate(splices, finished).protocol["trained_on"]
    assert (seen["images"], seen["validation"]) == (len(trained), len(held))
    assert Model.load(finished).threshold != 0.5


def test_nothing_overwrites_a_run(finished, splices, tmp_path, save, photos):
    before, other = contents(finished), shutil.copytree(splices, tmp_path / "other")
    save(other / "authentic/new.png", photos[0][:40, :40])
    attempts = {
        "seed was 0 and is now 1": (dataclasses.replace(RECIPE, seed=1), splices),
        "sides was": (dataclasses.replace(RECIPE, sides=(64,)), splices),
        "can only be raised": (dataclasses.replace(RECIPE, steps=30), splices),
        "other data": (RECIPE, other),
    }
    for message, (recipe, data) in attempts.items():
        with pytest.raises(InputError, match=message):
            train(recipe, data, finished)
    with claim(finished, "train"), pytest.raises(InputError, match="in use"):
        train(RECIPE, splices, finished)
    with pytest.raises(InputError, match="holds other files"):
        train(RECIPE, splices, other)
    (other / "run.json").write_text("{}")
    with pytest.raises(InputError, match="holds other files"):
        train(RECIPE, splices, other)
    (shutil.copytree(finished, tmp_path / "cut") / "run.json").write_text("{")
    with pytest.raises(InputError, match="is damaged"):
        train(RECIPE, splices, tmp_path / "cut")
    assert contents(finished) == before


def test_more_steps_extend_a_run_on_data_that_moved(finished, splices, tmp_path):
    run = shutil.copytree(finished, tmp_path / "run")
    train(
        dataclasses.replace(RECIPE, steps=45, keep_checkpoints=1),
        shutil.copytree(splices, tmp_path / "moved"),
        run,
    )
    assert rows(run)[:-1] == rows(finished) and rows(run)[-1]["step"] == 45


def test_a_model_without_its_checkpoints_is_not_trained_over(finished, splices, tmp_path):
    run = shutil.copytree(finished, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints"))
    before = contents(run)
    with pytest.raises(InputError, match="no checkpoint to go on from"):
        train(dataclasses.replace(RECIPE, steps=45), splices, run)
    assert contents(run) == before


def test_a_resumed_run_keeps_its_split_when_files_are_renamed(finished, splices, tmp_path):
    run, data = (
        shutil.copytree(finished, tmp_path / "run"),
        shutil.copytree(splices, tmp_path / "d"),
    )
    for path in list(data.glob("*/*.png")):
        path.rename(path.with_name(f"new-{path.name}"))
    train(RECIPE, data, run)
    old, new = (
        [Path(s.image).name for s in open_dataset(r / "validation.csv")] for r in (finished, run)
    )
    assert new == [f"new-{name}" for name in old]


def test_a_model_remembers_what_its_parent_was_trained_on(finished, splices, tmp_path):
    trained = open_dataset(finished / "train.csv")
    one = dataclasses.replace(trained, samples=trained.samples[:1])
    recipe = dataclasses.replace(RECIPE, start=str(finished), steps=1)
    moved = shutil.move(train(recipe, one, tmp_path / "child"), tmp_path)
    assert evaluate(splices, moved).protocol["trained_on"]["images"] == len(trained)


@pytest.mark.parametrize("strict", [False, True])
def test_a_validation_file_that_vanishes_costs_no_step(splices, tmp_path, capsys, strict):
    data, run = shutil.copytree(splices, tmp_path / "data"), tmp_path / "run"

    def remove_one(row):
        if row["step"] == 0:
            Path(open_dataset(run / "validation.csv")[0].image).unlink()

    with pytest.raises(InputError, match="does not exist") if strict else contextlib.nullcontext():
        train(dataclasses.replace(RECIPE, steps=2), data, run, strict=strict, on_metrics=remove_one)
    assert (run / "checkpoints/2").is_dir() and rows(run)[-1]["step"] == 2
    assert capsys.readouterr().err.count("Left out of validation") == (not strict)


def test_a_hangup_saves_and_stops(splices, tmp_path):
    def hang_up(row):
        if row["step"] == 2:
            signal.raise_signal(signal.SIGHUP)

    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    with pytest.raises(Stopped) as stopped:
        train(dataclasses.replace(RECIPE, log_every=1), splices, tmp_path, on_metrics=hang_up)
    assert (
        signal.signal(signal.SIGHUP, before) == signal.SIG_DFL and stopped.value.exit_status == 129
    )
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == [
        str(rows(tmp_path)[-1]["step"])
    ]


def test_a_diverging_run_names_the_step_and_keeps_a_good_checkpoint(splices, tmp_path, monkeypatch):
    from mfcn_jax.training.step import Trainer

    def poisoned(self, state, *rest, step=Trainer.step):
        if int(state.step) == 7:
            state = state._replace(class_weights=state.class_weights * float("nan"))
        return step(self, state, *rest)

    monkeypatch.setattr(Trainer, "step", poisoned)
    with pytest.raises(InputError, match="nan at step 8"):
        train(RECIPE, splices, tmp_path)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["5"]


def test_a_run_that_failed_before_any_checkpoint_starts_again_changed(
    splices, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("mfcn_jax.training.loop.run_steps", lambda *_: 1 / 0)
        train(dataclasses.replace(RECIPE, steps=50, learning_rate=9.0), splices, tmp_path)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("mfcn_jax.training.loop.run_steps", lambda *_: 1 / 0)
        train(RECIPE, splices, tmp_path)
    assert Recipe.load(tmp_path / "recipe.toml") == RECIPE


@pytest.mark.slow
def test_a_batch_of_two_overfits_fewer_images_than_a_batch_holds(splices, tmp_path):
    (tmp_path / "one.csv").write_text(
        f"image,mask\n{splices}/images/s0.png,{splices}/masks/s0.png\n"
    )
    recipe = Recipe.load("tiny", ["batch_size=2", "crop=80", "steps=120", "perturb.flip=0"])
    model = train(recipe, tmp_path / "one.csv", tmp_path / "run")
    assert evaluate(tmp_path / "one.csv", model).pixel["f1_best"] > 0.85


@pytest.mark.slow
def test_with_photos_alone_the_validation_set_is_forged(tmp_path, save, photos):
    for index in range(4):
        save(tmp_path / f"photos/{index}.jpg", photos[index % 2][index * 50 :])
    recipe = Recipe.load("tiny", ["steps=2", "validation_share=0.5", "class_weights=none"])
    run = train(recipe, out=tmp_path / "run", photos=tmp_path / "photos").parent
    held, trained = open_dataset(run / "validation.csv"), open_dataset(run / "train.csv")
    assert held.tampered and held.authentic and len(trained) == 2
    assert not {f"{s.group}.jpg" for s in held} & {s.image.rsplit("/", 1)[1] for s in trained}
    # Forging does not use the scales, so they can be chosen afterwards.
    train(dataclasses.replace(recipe, sides=(64,)), out=run, photos=tmp_path / "photos")
    assert Model.load(run).sides == (64,) and len(rows(run)) == 2


def test_fine_tuning_on_photos_beside_a_dataset(splices, model_file, tmp_path, save, photos):
    for index in range(3):
        save(tmp_path / f"photos/{index}.jpg", photos[index % 2][index * 50 :])
    recipe = Recipe.load(
        "tiny", [f"start={model_file}", "steps=2", "weights=[9, 1]", "class_weights=none"]
    )
    model = train(recipe, splices, tmp_path / "run", photos=tmp_path / "photos")
    assert evaluate(splices, model).pixel["f1_best"] > 0.7
    with pytest.raises(InputError, match="one number for each"):
        train(recipe, splices, tmp_path / "other")
