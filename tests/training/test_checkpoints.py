import gc
import json
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event

from mfcn_jax.errors import InputError
from mfcn_jax.training.checkpoints import Checkpoints, check_location, read_arrays
from mfcn_jax.training.metrics import Metrics

# After a failed read, Orbax abandons the coroutines of the other arrays.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


@pytest.fixture(autouse=True, scope="module")
def collect_abandoned():
    yield
    hook, sys.unraisablehook = sys.unraisablehook, lambda _: None
    gc.collect()
    sys.unraisablehook = hook


def state(step):
    weights = jnp.asarray(np.random.default_rng(step).normal(size=(40, 50)), jnp.float32)
    return {"step": jnp.int32(step), "params": {"w": weights}, "key": jax.random.key(step)}


def saved(folder, scores, keep=2):
    checkpoints = Checkpoints(folder, keep)
    for step, score in scores.items():
        checkpoints.save(step, state(step))
        checkpoints.rate(step, score)
    checkpoints.close()
    return Checkpoints(folder, keep)


def damage(folder):
    for path in folder.rglob("*"):
        if path.is_file():
            path.write_bytes(b"")


@pytest.mark.parametrize("name", ["run", "run[1] *?", "caf\udce9"])
def test_the_last_and_the_best_are_kept_in_a_folder_of_any_name(tmp_path, name):
    folder = tmp_path / name / "checkpoints"
    checkpoints = saved(folder, {1: 0.2, 2: 0.9, 3: None, 4: 0.5, 5: float("nan")})
    assert sorted(os.listdir(folder)) == ["2", "4", "5"]
    assert (checkpoints.best, checkpoints.latest, checkpoints.score(4)) == (2, 5, 0.5)
    restored = checkpoints.restore_latest(state(0))
    np.testing.assert_array_equal(restored["params"]["w"], state(5)["params"]["w"])
    assert restored["key"] == jax.random.key(5)
    assert checkpoints.restore_best(state(0))["step"] == 2
    arrays = read_arrays(folder / "4", "params")
    assert list(arrays) == ["params"] and isinstance(arrays["params"]["w"], np.ndarray)
    np.testing.assert_array_equal(arrays["params"]["w"], state(4)["params"]["w"])


def test_a_step_is_safe_before_it_is_rated(tmp_path):
    checkpoints = saved(tmp_path, {1: 0.9}, keep=1)
    checkpoints.save(2, state(2))
    checkpoints.close()
    again = Checkpoints(tmp_path, 1)
    assert (again.steps, again.score(2)) == ([1, 2], None)
    assert Checkpoints(tmp_path / "none", 1).restore_latest(state(0)) is None


def test_a_damaged_checkpoint_gives_way_to_the_last_good_one(tmp_path, capsys):
    saved(tmp_path, {1: 0.9, 2: 0.5, 3: 0.1})
    damage(tmp_path / "3")
    damage(tmp_path / "1/default")
    (tmp_path / "7.orbax-checkpoint-tmp").mkdir()
    (tmp_path / "notes").mkdir()
    checkpoints = Checkpoints(tmp_path, 2)
    assert checkpoints.restore_latest(state(0))["step"] == checkpoints.latest == 2
    assert f"{tmp_path / '3'} cannot be read" in (told := capsys.readouterr().err)
    assert "going on from step 2" in told
    checkpoints.save(3, state(3))
    assert checkpoints.restore_best(state(0))["step"] == 2
    checkpoints.close()
    assert sorted(os.listdir(tmp_path)) == ["2", "3", "notes"]
    assert Checkpoints(tmp_path, 2).restore_latest(state(0))["step"] == 3


def test_a_state_that_fits_no_checkpoint_is_an_error_and_deletes_none(tmp_path):
    checkpoints = saved(tmp_path, {1: None, 2: None})
    with pytest.raises(InputError, match=r"2 cannot be read: .*\(40, 50\)"):
        checkpoints.restore_latest(state(0) | {"params": {"w": jnp.zeros((40, 60))}})
    checkpoints.close()
    assert sorted(os.listdir(tmp_path)) == ["1", "2"]


def test_the_score_of_a_stored_checkpoint_is_read(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "stored/run-1/checkpoints", tmp_path / "c")
    assert Checkpoints(tmp_path / "c", 1).score(200) == 0.9736947333705427
    assert read_arrays(tmp_path / "c/200", "step") == {"step": 200}
    (tmp_path / "c/200/metrics/metrics").write_text('{"f1_best": -1}')
    assert Checkpoints(tmp_path / "c", 1).best is None


@pytest.mark.parametrize("url", ["gs://bucket/run[1]", "gs://bucket/run#2", "s3://bucket/run"])
def test_a_url_that_orbax_would_misread_is_refused(url):
    with pytest.raises(InputError, match=r"Orbax|pip install"):
        check_location(url)


@pytest.mark.slow
def test_a_full_disk_is_one_line_and_the_last_checkpoint_stays(tmp_path):
    saved(tmp_path, {1: None}, keep=1)
    program = """
import resource, sys, numpy as np, jax.numpy as jnp
from mfcn_jax.cli.process import quiet_libraries
from mfcn_jax.errors import InputError
from mfcn_jax.training.checkpoints import Checkpoints
quiet_libraries()
resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000))
checkpoints = Checkpoints(sys.argv[1], 1)
try:
    checkpoints.save(2, {str(i): jnp.asarray(np.random.rand(10**4)) for i in range(40)})
    checkpoints.close()
except InputError as error:
    sys.exit(str(error))
"""
    run = subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True, text=True)
    assert run.stderr == f"the checkpoint {tmp_path / '2'} cannot be written: File too large\n"
    assert Checkpoints(tmp_path, 1).restore_latest(state(0))["step"] == 1


def test_metrics_survive_nuls_and_drop_the_steps_to_be_repeated(tmp_path, capsys):
    rows = b'{"step": 1}\n{"ste\0\0\0\0{"step": 3}\n\xff[]\n7\n{"step": 5}\n{"step": 6\0\0'
    (tmp_path / "metrics.jsonl").write_bytes(rows)
    metrics = Metrics(tmp_path, 4)
    metrics.write(5, {"loss": 0.25, "validation/f1": None})
    kept = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert kept == [{"step": 1}, {"step": 3}, {"step": 5, "loss": 0.25, "validation/f1": None}]
    assert "metrics.jsonl was damaged" in capsys.readouterr().err


def test_events_are_framed_as_by_tensorboards_writer(tmp_path):
    Metrics(tmp_path, 0).write(5, {"loss": 0.25})
    ours = rest = next(tmp_path.glob("events.out.tfevents.*")).read_bytes()
    events = []
    while rest:
        (size,) = struct.unpack_from("<Q", rest)
        events.append(Event.FromString(rest[12 : 12 + size]))
        rest = rest[16 + size :]
    assert (events[-1].step, events[-1].summary.value[0].simple_value) == (5, 0.25)
    writer = EventsWriter(str(tmp_path / "theirs"))
    for event in events:
        writer.write_event(event)
    writer.close()
    assert next(tmp_path.glob("theirs*")).read_bytes().endswith(ours)


@pytest.mark.slow
def test_a_checkpoint_that_is_cut_short_prints_no_traceback(tmp_path):
    arrays = {str(i): np.random.default_rng(i).random(5000) for i in range(20)}
    checkpoints = Checkpoints(tmp_path, 2)
    for step in 1, 2:
        checkpoints.save(step, arrays)
    checkpoints.close()
    for path in (tmp_path / "2").rglob("*"):
        if path.is_file() and (size := path.stat().st_size) > 30000:
            os.truncate(path, size // 2)
    program = """
import sys, numpy as np
from mfcn_jax.cli.process import quiet_libraries
from mfcn_jax.training.checkpoints import Checkpoints
quiet_libraries()
Checkpoints(sys.argv[1], 2).restore_latest({str(i): np.zeros(5000) for i in range(20)})
"""
    run = subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True, text=True)
    assert run.stderr.endswith("going on from step 1\n") and run.stderr.count("\n") == 1, run.stderr
