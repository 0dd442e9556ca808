import os
import subprocess
import sys
from pathlib import Path

import pytest

from mfcn_jax import InputError
from mfcn_jax.training.slurm import own_devices


@pytest.mark.slow
@pytest.mark.parametrize(
    "check",
    [
        "only_sums_cross_between_devices",
        "the_host_reads_nothing_between_two_logs",
        "the_docs_example_of_an_own_encoder_runs",
        "sharded_and_replicated_runs_agree_and_resume_as_each_other",
    ],
)
def test_on_eight_devices(check, splices, tmp_path):
    script = Path(__file__).with_name("on_eight_devices.py")
    env = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "8"}
    subprocess.run([sys.executable, script, check, splices, tmp_path], env=env, check=True)


EIGHT = "0,1,2,3,4,5,6,7"


@pytest.mark.parametrize(
    ("tasks", "node", "task", "more", "expected"),
    [
        ("1(x2)", 1, 0, {"CUDA_VISIBLE_DEVICES": EIGHT, "SLURM_GPUS_ON_NODE": "8"}, []),
        ("1(x2)", 0, 0, {}, []),
        ("8(x2)", 1, 5, {"CUDA_VISIBLE_DEVICES": EIGHT}, [5]),
        ("8(x2)", 1, 5, {"SLURM_GPUS_ON_NODE": "8"}, [5]),
        ("8(x2)", 1, 5, {}, None),
        ("8(x2)", 1, 5, {"CUDA_VISIBLE_DEVICES": "0"}, []),
        ("2(x3),1", 2, 1, {"CUDA_VISIBLE_DEVICES": EIGHT}, [4, 5, 6, 7]),
        ("2(x3),1", 3, 0, {"CUDA_VISIBLE_DEVICES": EIGHT}, []),
        ("2", 0, 1, {"CUDA_VISIBLE_DEVICES": "0,1,2,3", "SLURM_GPUS_PER_TASK": "4"}, []),
        ("2", 0, 1, {"CUDA_VISIBLE_DEVICES": "4,5,6,7", "SLURM_GPUS_ON_NODE": "8"}, []),
        ("1", 0, 0, {"JAX_LOCAL_DEVICE_IDS": "2"}, None),
    ],
)
def test_slurm_tasks_share_all_of_a_nodes_gpus(tasks, node, task, more, expected):
    given = {"SLURM_STEP_TASKS_PER_NODE": tasks, "SLURM_NODEID": node, "SLURM_LOCALID": task}
    assert own_devices({name: str(value) for name, value in given.items()} | more) == expected


def test_gpus_that_tasks_cannot_share_are_named():
    given = {"SLURM_STEP_TASKS_PER_NODE": "3", "SLURM_LOCALID": "0", "SLURM_GPUS_ON_NODE": "8"}
    with pytest.raises(InputError, match=r"8 GPUs .* 3 tasks"):
        own_devices(given)
    assert own_devices({}) is None


def test_jax_leaves_every_gpu_to_a_nodes_only_task(monkeypatch):
    from jax._src.clusters import ClusterEnv

    job = {
        "JOB_ID": "7",
        "STEP_NODELIST": "node[1-2]",
        "NTASKS": "2",
        "PROCID": "1",
        "LOCALID": "0",
    }
    for name, value in (job | {"STEP_NUM_NODES": "2"}).items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    detect = ClusterEnv.auto_detect_unset_distributed_params  # It reads the environment alone.
    assert detect(None, None, None, None, "slurm", 1)[1:] == (2, 1, [0])
    assert detect(None, None, None, own_devices(os.environ), "slurm", 1)[1:] == (2, 1, [])


def test_several_processes_compile_without_the_cache(monkeypatch):
    import jax

    from mfcn_jax.training.processes import compiling_together

    monkeypatch.setattr(jax, "process_count", lambda: 2)
    with compiling_together():
        assert not jax.config.jax_enable_compilation_cache
    assert jax.config.jax_enable_compilation_cache
