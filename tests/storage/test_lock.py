import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from mfcn_jax.errors import InputError
from mfcn_jax.storage import lock, paths
from mfcn_jax.storage.lock import hold

ELSEWHERE = json.dumps({"machine": "node7", "pid": 12}).encode()


@pytest.fixture
def path(place, monkeypatch):
    monkeypatch.setattr(lock, "_POLL", 0.005)
    return f"{place}/lock"


@pytest.mark.parametrize("left", [ELSEWHERE, b"", b"\0\0"])
def test_a_silent_holder_is_named_and_then_replaced(path, left, monkeypatch, capsys):
    monkeypatch.setattr(lock, "SILENCE", 0.1)
    paths.write_bytes(path, left)
    began = time.monotonic()
    with hold(path, "the run"):
        assert time.monotonic() - began > 0.1
    who = "process 12 on node7" if left == ELSEWHERE else "another process"
    assert f"Waiting for {who}, which holds the run" in capsys.readouterr().err
    assert not paths.exists(path)


def test_a_holder_on_another_machine_shows_life_by_its_heartbeat(path, monkeypatch):
    monkeypatch.setattr(lock, "HEARTBEAT", 0.02)
    monkeypatch.setattr(lock, "_pid_space", lambda: None)
    with hold(path, "the run"), pytest.raises(InputError, match="the run is in use"):
        hold(path, "the run").__enter__()


def test_a_wait_has_an_end(path, monkeypatch):
    monkeypatch.setattr(lock, "LONGEST_WAIT", 0.05)
    with hold(path, "the cache"), pytest.raises(InputError, match="in use"):
        hold(path, "the cache", wait=True).__enter__()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere only silence shows a dead holder")
def test_of_many_that_find_a_killed_holder_one_at_a_time_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "_POLL", 0.001)
    monkeypatch.setattr(lock, "SILENCE", 1e9)
    monkeypatch.setattr(lock, "LONGEST_WAIT", 60)
    program = "import os, sys; from mfcn_jax.storage.lock import hold\n"
    program += "with hold(sys.argv[1], ''): os._exit(0)"
    subprocess.run([sys.executable, "-c", program, tmp_path / "lock"], check=True)
    assert (tmp_path / "lock").exists()
    inside, together = [], threading.Barrier(8)

    def work(number):
        together.wait()
        with hold(tmp_path / "lock", "the cache", wait=True):
            inside.append(number)
            time.sleep(0.005)
            return len(inside), inside.pop()

    assert list(ThreadPoolExecutor(8).map(work, range(8))) == [(1, n) for n in range(8)]
    assert not any(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere only silence shows a dead holder")
def test_a_later_process_with_the_holders_id_is_not_the_holder(tmp_path, capsys):
    with hold(tmp_path / "lock", "the run"):
        holder = json.loads((tmp_path / "lock").read_text())
    (tmp_path / "lock").write_text(json.dumps(holder | {"started": "1"}))
    with hold(tmp_path / "lock", "the run"):
        assert json.loads((tmp_path / "lock").read_text())["token"] != holder["token"]
    assert capsys.readouterr().err == ""


def test_a_holder_that_was_replaced_stops_and_leaves_the_lock_alone(path, monkeypatch):
    monkeypatch.setattr(lock, "HEARTBEAT", 0.02)
    with pytest.raises(InputError, match="taken over"), hold(path, "the run") as held:
        for _ in range(2000):
            paths.write_bytes(path, ELSEWHERE)
            time.sleep(0.01)
            held.check()
    assert paths.read_bytes(path) == ELSEWHERE
