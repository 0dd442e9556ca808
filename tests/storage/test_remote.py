import json

import jax.numpy as jnp

from mfcn_jax.storage import paths
from mfcn_jax.training.checkpoints import Checkpoints, read_arrays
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
