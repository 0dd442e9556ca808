"""Asynchronous, atomic checkpoints through Orbax: the last few, and the best on validation data."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import jax
import orbax.checkpoint as ocp

from mfcn_jax.errors import InputError
from mfcn_jax.training.step import State


class Checkpoints:
    def __init__(self, folder: Path, keep: int) -> None:
        policies = ocp.checkpoint_managers
        best = policies.BestN(get_metric_fn=_score, n=1)
        options = ocp.CheckpointManagerOptions(
            preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(n=keep), best]),
            best_fn=_score,
            cleanup_tmp_directories=True,
        )
        self._folder = folder
        self._manager = ocp.CheckpointManager(folder.absolute(), options=options)

    @property
    def latest(self) -> int | None:
        return self._manager.latest_step()

    @property
    def best(self) -> int | None:
        return self._manager.best_step()

    def save(self, step: int, state: State, score: float | None) -> None:
        """Start a save. `score` is the validation `f1_best`, if this step has one."""
        metrics = {"f1_best": -1 if score is None else score}
        with self._explained("written"):
            self._manager.save(step, args=ocp.args.StandardSave(state), metrics=metrics, force=True)

    def restore(self, step: int, like: State) -> State:
        """The state at `step`, on the devices of `like`, however many devices wrote it."""
        target = jax.tree.map(ocp.utils.to_shape_dtype_struct, like)
        with self._explained("read"):
            return self._manager.restore(step, args=ocp.args.StandardRestore(target))

    def wait(self) -> None:
        """Let a save finish."""
        with self._explained("written"):
            self._manager.wait_until_finished()

    def close(self) -> None:
        with self._explained("written"):
            self._manager.close()

    @contextlib.contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # TensorStore reports a full disk as a ValueError or worse.
            cause = str(error.__cause__ or error).split(" [source")[0][:300]
            raise InputError(
                f"a checkpoint in {self._folder} cannot be {action}: {cause}"
            ) from error


def _score(metrics: dict[str, float]) -> float:
    return metrics["f1_best"]
