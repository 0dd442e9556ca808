import json
import os
import signal
import time

import jax.numpy as jnp
import pytest

from mfcn_jax.storage import paths
from mfcn_jax.training.checkpoints import Checkpoints, read_arrays, steps_in
from mfcn_jax.training.metrics import Metrics


def test_checkpoints_in_a_bucket_count_only_once_they_are_committed(bucket):
    folder = f"{bucket}/a run/checkpoints"
    checkpoints = Checkpoints(folder, 1)
    for step, score in {1: 0.9, 2: 0.1, 3: 0.2}.items():
        checkpoints.save(step, {"w": jnp.full(3000, step)}, score)
    checkpoints.close()
    assert paths.listing(folder)[0] == ["1", "3"]
    assert read_arrays(f"{folder}/1")["w"].sum() == 3000
    paths.remove(f"{folder}/3/commit_success.txt")
    again = Checkpoints(folder, 1)
    assert again.steps == [1] and again.restore_latest({"w": jnp.full(3000, 0)})["w"][7] == 1
    again.save(3, {"w": jnp.full(3000, 5)})
    assert again.restore(3, {"w": jnp.full(3000, 0)})["w"][7] == 5
    again.close()


def test_metrics_reach_a_bucket(bucket):
    for start in 0, 1:
        metrics = Metrics(bucket, start)
        metrics.write(start + 1, {"loss": start})
        metrics.write(start + 2, {"loss": start})
        metrics.close()
    rows = map(json.loads, paths.read_bytes(f"{bucket}/metrics.jsonl").splitlines())
    assert [(row["step"], row["loss"]) for row in rows] == [(1, 0), (2, 1), (3, 1)]


@pytest.mark.slow
def test_a_run_in_a_bucket_trains_stops_resumes_evaluates_and_locates(
    bucket, splices, start_mfcn, mfcn, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    data, run = f"{bucket}/data [1]", f"{bucket}/run"
    for file in splices.rglob("*.png"):
        paths.write_bytes(f"{data}/{file.relative_to(splices)}", file.read_bytes())

    def train(steps):
        settings = f"steps={steps}", "checkpoint_every=10", "validate_every=20", "warmup_steps=1"
        return "train", "tiny", "--data", data, "--out", run, *(f"--set={s}" for s in settings)

    process = start_mfcn(*train(60))
    while process.poll() is None and not steps_in(f"{run}/checkpoints"):
        time.sleep(0.05)
    assert process.poll() is None, process.communicate()[1]
    try:
        process.send_signal(signal.SIGSTOP)
        second_writer = mfcn("drlbp", "crossval", "--data", data, "--out", run, status=2)
    finally:
        process.send_signal(signal.SIGTERM)
        process.send_signal(signal.SIGCONT)
    told = process.communicate()[1]
    assert process.returncode == 143, told
    assert f"in use by process {process.pid}" in second_writer.err
    stopped = steps_in(f"{run}/checkpoints")[-1]
    assert f"Training from step {stopped} to 60" in mfcn(*train(60)).err
    rows = paths.read_bytes(f"{run}/metrics.jsonl").splitlines()
    steps = [json.loads(row)["step"] for row in rows]
    assert steps == sorted(set(steps)) and {10, stopped, 60} <= set(steps)

    def scores(*arguments):
        return json.loads(mfcn("evaluate", *arguments, "--strict", "--json").out)

    remote = scores("--data", data, "--model", run, "--out", f"{bucket}/scores")
    assert remote == json.loads(paths.read_bytes(f"{bucket}/scores/evaluation.json"))
    assert (
        remote["pixel"]["f1"] > remote["floor"]["f1"]
        and remote["protocol"]["trained_on"]["images"] > 20
    )
    (tmp_path / "copy").write_bytes(paths.read_bytes(f"{run}/model.safetensors"))
    assert scores("--data", splices, "--model", "copy")["pixel"] == pytest.approx(remote["pixel"])
    held_out = scores("--data", f"{run}/validation.csv", "--model", f"{run}/checkpoints/60")
    assert held_out["protocol"]["trained_on"]["images"] == 0

    found = f"{bucket}/found"
    mfcn("locate", f"{data}/images", f"{data}/authentic", "--model", run, "--out", found)
    assert scores("--data", data, "--maps", found)["pixel"] == pytest.approx(remote["pixel"])
    refusal = mfcn("locate", f"{data}/images", "--model", run, "--out", data, status=2)
    assert f"{data}/masks" in refusal.err
    assert os.listdir(tmp_path) == ["copy"]


@pytest.mark.slow
def test_the_other_commands_read_and_write_a_bucket(bucket, splices, mfcn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file in splices.glob("authentic/*.png"):
        paths.write_bytes(f"{bucket}/photos/{file.name}", file.read_bytes())
    data, svm = f"{bucket}/forged", f"{bucket}/svm"
    mfcn("data", "forge", f"{bucket}/photos", "--out", data, "--count", 24, "--size", 64)
    (audited,) = json.loads(mfcn("data", "audit", data, "--strict", "--json").out)["datasets"]
    assert audited["tampered"] + audited["authentic"] == 24
    mfcn("drlbp", "fit", "--data", data, "--out", svm)
    predicted = json.loads(mfcn("drlbp", "predict", data, "--model", svm, "--json").out)
    assert len(predicted["images"]) + len(predicted["not_checked"]) == 24
    mfcn("drlbp", "crossval", "--data", data, "--folds", 2, "--out", f"{bucket}/study")
    mfcn("compare", "--data", data, "--model", svm, "--out", f"{bucket}/study")
    assert {"roc.png", "comparison.md"} <= set(paths.listing(f"{bucket}/study")[1])
    assert os.listdir(tmp_path) == []
