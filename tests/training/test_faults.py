"""Real processes: several devices and hosts, signals, and a disk that takes no more."""

import json
import os
import resource
import signal
import socket
import time

import numpy as np
import pytest
from safetensors.numpy import load_file

ON_CPU = {"JAX_PLATFORMS": "cpu"}


def rows(run):
    path = run / "metrics.jsonl"
    found = map(json.loads, path.read_text().split("\n")[:-1]) if path.exists() else []
    return [row for row in found if row["step"]]


def wait_until(condition, process):
    deadline = time.monotonic() + 240
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.002)


def finish(process, status=0):
    err = process.communicate(timeout=300)[1]
    assert process.returncode == status, err
    return err


@pytest.fixture
def start(start_mfcn, splices):
    processes = []

    def start_run(out, settings, *more, devices=1):
        settings = [part for setting in settings for part in ("--set", setting)]
        arguments = "train", "tiny", "--data", splices, "--out", out, *settings, *more
        env = ON_CPU | {"JAX_NUM_CPU_DEVICES": str(devices)}
        processes.append(start_mfcn(*arguments, env=env))
        return processes[-1]

    yield start_run
    for process in processes:
        process.kill()


def two_hosts(start, out, settings):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    return [
        start(out, settings, "--coordinator", address, "--processes", 2, "--process-id", i)
        for i in (0, 1)
    ]


@pytest.mark.slow
def test_devices_and_hosts_agree_and_one_signal_stops_all(start, tmp_path):
    settings = ["log_every=1", "optimizer=sgd", "validation_share=0.13", "perturb.jpeg=0.5"]
    short = [*settings, "steps=4"]
    finish(start(tmp_path / "one", short))
    finish(start(tmp_path / "eight", short, devices=8))
    for host in two_hosts(start, tmp_path / "two", short):
        finish(host)
    expected = rows(tmp_path / "one")
    assert len((tmp_path / "one/validation.csv").read_text().splitlines()) == 1 + 5
    for found in rows(tmp_path / "eight"), rows(tmp_path / "two"):
        assert [row["loss"] for row in found] == pytest.approx(
            [row["loss"] for row in expected], rel=1e-4
        )
        for name in "validation/f1_best", "validation/auc", "validation/floor_f1":
            assert found[-1][name] == pytest.approx(expected[-1][name], abs=2e-3)

    # The run of eight devices goes on with two hosts.
    hosts = two_hosts(start, tmp_path / "eight", [*settings, "steps=100000"])
    wait_until(lambda: len(rows(tmp_path / "eight")) > 6, hosts[1])
    hosts[1].send_signal(signal.SIGTERM)
    assert all("stopped after a checkpoint" in finish(host, 143) for host in hosts)
    assert (tmp_path / "eight/checkpoints" / str(rows(tmp_path / "eight")[-1]["step"])).is_dir()


@pytest.mark.slow
def test_kills_and_a_full_disk_change_no_bit(start, tmp_path, rng):
    kills = int(os.environ.get("MFCN_TEST_KILLS", 2))
    settings = [
        f"steps={8 * kills + 14}",
        "checkpoint_every=2",
        "log_every=1",
        "validation_share=0",
    ]
    finish(start(tmp_path / "alone", settings))
    run, during_a_save = tmp_path / "killed", 0

    def saving():
        return any(run.glob("checkpoints/*tmp*"))

    def progress():
        return max((row["step"] for row in rows(run)), default=0)

    for kill in range(kills):
        reached, process = progress(), start(run, settings)
        wait_until(lambda reached=reached: progress() > max(reached, 4), process)
        if kill % 2:
            time.sleep(rng.uniform(0, 0.1))
        else:
            wait_until(saving, process)
            time.sleep(rng.uniform(0, 0.02))
        process.kill()
        process.communicate()
        during_a_save += saving()
    print(f"{during_a_save} of {kills} kills came during a save")

    process = start(run, settings)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
    assert "cannot be written" in finish(process, 2)
    assert "from step 0" not in finish(start(run, settings))
    np.testing.assert_equal(
        *(load_file(r / "model.safetensors") for r in (run, tmp_path / "alone"))
    )
    assert [r["loss"] for r in rows(run)] == [r["loss"] for r in rows(tmp_path / "alone")]
