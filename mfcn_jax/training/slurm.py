"""Which of a node's GPUs belong to this task of a Slurm job."""

import re
from collections.abc import Mapping

from mfcn_jax.errors import InputError


def _tasks_on_this_node(environment: Mapping[str, str]) -> int:
    """From a list such as `2(x3),1`: two tasks on each of three nodes, then one on a fourth."""
    listed = environment.get("SLURM_STEP_TASKS_PER_NODE") or environment["SLURM_TASKS_PER_NODE"]
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", listed)
    counts = [int(tasks) for tasks, nodes in groups for _ in range(int(nodes or 1))]
    return counts[int(environment.get("SLURM_NODEID", 0))]


def own_devices(environment: Mapping[str, str]) -> list[int] | None:
    """The `local_device_ids` for JAX: [] for all that the task can see, None for JAX's own choice.

    Left to itself, JAX gives each task the one GPU that has the task's number on its node.
    """
    if "SLURM_LOCALID" not in environment or environment.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    if {"SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE"} & environment.keys():
        tasks = _tasks_on_this_node(environment)
    else:
        tasks = -(-int(environment["SLURM_NTASKS"]) // int(environment["SLURM_STEP_NUM_NODES"]))
    listed = environment.get("CUDA_VISIBLE_DEVICES") or environment.get("ROCR_VISIBLE_DEVICES")
    on_node = int(environment.get("SLURM_GPUS_ON_NODE", 0))
    visible = len(listed.split(",")) if listed else on_node
    # With --gpus-per-task or --gpu-bind, Slurm shows each task only its own.
    bound = visible < max(tasks, on_node) or str(visible) == environment.get("SLURM_GPUS_PER_TASK")
    if tasks == 1 or (listed and bound):
        return []
    if not visible:
        return None
    if visible % tasks:
        raise InputError(f"the {visible} GPUs of this node cannot be shared among {tasks} tasks")
    first = int(environment["SLURM_LOCALID"]) * visible // tasks
    return list(range(first, first + visible // tasks))
