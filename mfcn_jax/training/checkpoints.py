"""Asynchronous, atomic checkpoints through Orbax: the last few, and the best on validation data.

A checkpoint is the folder `STEP/`, with the arrays in `default/` and the validation score in
`metrics/metrics`. Orbax's own manager wants the score together with the arrays. Here it is added
afterwards, so a step is safe before validation begins.
"""

import contextlib
import json
import math
import os
import re
import tempfile
from collections.abc import Iterator
from typing import Any, TypeVar

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from jax.experimental import multihost_utils

from mfcn_jax.errors import InputError
from mfcn_jax.storage import paths
from mfcn_jax.storage.output import write_json
from mfcn_jax.terminal import notice

Tree = TypeVar("Tree")

_ARRAYS, _SCORE = "default", "metrics/metrics"
_COMMITTED = "commit_success.txt"  # Orbax writes it last. In a bucket, no rename follows.
_STEP_FOLDER = re.compile(r"([0-9]+)(\.orbax-checkpoint-tmp.*)?")
# Orbax globs its folder, TensorStore wants UTF-8, and epath takes /gs/a for gs://a.
_MISREAD = re.compile(r"[][*?\ud800-\udfff]|gs:/|^/(gs|s3|az|hf)/")


class Checkpoints:
    """The checkpoints in `folder`. Every process of a run makes the same calls in the same order.

    The last `keep` steps stay, and the one with the best score. Nothing is written or deleted
    until the first `save`.
    """

    def __init__(self, folder: paths.PathLike, keep: int) -> None:
        self._folder, self._keep = paths.absolute(check_location(folder)), keep
        self._scores = {step: _read_score(self._path(step)) for step in steps_in(self._folder)}
        self._saving: int | None = None
        self._saved = False
        self._resources = contextlib.ExitStack()
        self._for_orbax = self._resources.enter_context(_plainly_named(self._folder))
        self._writer = ocp.AsyncCheckpointer(ocp.CompositeCheckpointHandler())

    @property
    def steps(self) -> list[int]:
        """The steps that are kept or being saved, in order."""
        return sorted(self._scores)

    @property
    def latest(self) -> int | None:
        return max(self._scores, default=None)

    @property
    def best(self) -> int | None:
        """The step with the highest score, and of equals the last. None if no step has one."""
        rated = [(score, step) for step, score in self._scores.items() if score is not None]
        return max(rated)[1] if rated else None

    def score(self, step: int) -> float | None:
        return self._scores.get(step)

    def save(self, step: int, state: object, score: float | None = None) -> None:
        """Start to save any pytree. Its arrays may be donated as soon as this returns."""
        self.wait()
        with _explained(self._path(step), "written"):
            if jax.process_index() == 0:
                paths.make_folder(self._folder)
                paths.remove_tree(self._path(step))  # What is left of a damaged one.
            arrays = ocp.args.Composite(**{_ARRAYS: ocp.args.StandardSave(state)})
            self._writer.save(paths.join(self._for_orbax, str(step)), args=arrays, force=True)
        self._scores[step], self._saving = None, step
        if score is not None:
            self.rate(step, score)

    def rate(self, step: int, score: float | None) -> None:
        """Give a saved step its validation score, of which higher is better."""
        self._finish_saving()
        if score is not None and math.isfinite(score):
            if jax.process_index() == 0:
                path = paths.join(self._path(step), _SCORE)
                paths.make_folder(paths.parent(path))
                write_json(path, {"f1_best": float(score)})
            self._scores[step] = float(score)
        self.wait()

    def restore(self, step: int, like: Tree) -> Tree:
        """The state at `step`, laid out on the devices as `like` is, however it was written."""
        self._finish_saving()
        target = jax.tree.map(ocp.utils.to_shape_dtype_struct, like)
        arrays = _epath(self._for_orbax, str(step), _ARRAYS)
        # A bare handler has no barrier, at which the others would wait for a failed process.
        with (
            _agreed(self._path(step)),
            contextlib.closing(ocp.StandardCheckpointHandler()) as reader,
        ):
            return reader.restore(arrays, args=ocp.args.StandardRestore(target))

    def restore_latest(self, like: Tree) -> Tree | None:
        """The state at the last step that can be read, which `latest` then is.

        None if there is no checkpoint, and an `InputError` if none of them can be read.
        """
        failures: dict[int, InputError] = {}
        for step in reversed(self.steps):
            try:
                state = self.restore(step, like)
            except InputError as error:
                failures[step] = error
                continue
            for damaged, failure in failures.items():
                self._pass_over(damaged, f"{failure}; going on from step {step}")
            return state
        if failures:
            raise failures[max(failures)]
        return None

    def restore_best(self, like: Tree) -> Tree | None:
        """The state at the best step that can be read, or None if that is the last or none is."""
        while (step := self.best) is not None and step != self.latest:
            try:
                return self.restore(step, like)
            except InputError as error:
                self._pass_over(step, f"{error}; it is no longer the best")
        return None

    def wait(self) -> None:
        """Let a save finish, and only then delete the checkpoints that it makes needless."""
        self._finish_saving()
        if not self._saved:
            return
        kept = {*self.steps[-self._keep :], self.best}
        self._scores = {step: score for step, score in self._scores.items() if step in kept}
        self._saved = False
        for name in paths.listing(self._folder)[0] if jax.process_index() == 0 else ():
            if (match := _STEP_FOLDER.fullmatch(name)) and (match[2] or int(name) not in kept):
                paths.remove_tree(paths.join(self._folder, name))

    def close(self) -> None:
        with self._resources:
            try:
                self.wait()
            finally:
                with contextlib.suppress(Exception):  # It would raise a failed save's error again.
                    self._writer.close()

    def _path(self, step: int) -> str:
        return paths.join(self._folder, str(step))

    def _finish_saving(self) -> None:
        step, self._saving = self._saving, None
        if step is not None:
            del self._scores[step]
            with _explained(self._path(step), "written"):
                self._writer.wait_until_finished()
            self._scores[step], self._saved = None, True

    def _pass_over(self, step: int, why: str) -> None:
        del self._scores[step]
        if jax.process_index() == 0:
            notice(why[0].upper() + why[1:])


def check_location(folder: paths.PathLike) -> str:
    """`paths.checked`, and an `InputError` for a place where Orbax cannot keep checkpoints."""
    path = paths.checked(folder)
    if paths.is_url(path) and not path.startswith("gs://"):
        raise InputError(f"Orbax keeps checkpoints in local folders and on gs://, not on {path}")
    if paths.is_url(path) and (odd := re.search(r"[][*?#]", path)):
        raise InputError(f"Orbax cannot keep checkpoints at a URL with {odd[0]} in it: {path}")
    return path


def steps_in(folder: paths.PathLike) -> list[int]:
    """The steps of the finished checkpoints in `folder`, in order."""
    names = paths.listing(folder)[0] if paths.is_dir(folder) else []
    steps = sorted(int(name) for name in names if re.fullmatch("[0-9]+", name))
    if paths.is_url(folder):
        return [step for step in steps if paths.exists(paths.join(folder, str(step), _COMMITTED))]
    return steps


def read_arrays(checkpoint: paths.PathLike, *fields: str) -> dict[str, Any]:
    """These top-level fields of one checkpoint, or all, as nested dicts of NumPy arrays.

    It needs no example of the state, no write access and no other process.
    """
    path = paths.absolute(check_location(checkpoint))
    with (
        _explained(path, "read"),
        _plainly_named(path) as plain,
        contextlib.closing(ocp.PyTreeCheckpointHandler()) as handler,
    ):
        arrays = _epath(plain, _ARRAYS)
        stored = handler.metadata(arrays).tree
        wanted = {name: tree for name, tree in stored.items() if name in fields or not fields}
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), wanted)
        return handler.restore(
            arrays, args=ocp.args.PyTreeRestore(wanted, as_numpy, partial_restore=True)
        )


def _epath(*parts: str) -> epath.Path:
    return epath.Path(paths.join(*parts))


def _read_score(checkpoint: str) -> float | None:
    path = paths.join(checkpoint, _SCORE)
    try:
        score = float(json.loads(paths.read_bytes(path))["f1_best"])
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        notice(f"{path} is damaged, so that checkpoint has no validation score")
        return None
    return None if score == -1 else score  # 0.1.0 wrote -1 for no score.


@contextlib.contextmanager
def _agreed(checkpoint: str) -> Iterator[None]:
    """Reading that fails in every process if it fails in one."""
    failure = None
    try:
        with _explained(checkpoint, "read"):
            yield
    except InputError as error:
        failure = error
    failed = np.asarray(failure is not None)
    if (multihost_utils.process_allgather(failed) if jax.process_count() > 1 else failed).any():
        raise failure or InputError(f"the checkpoint {checkpoint} cannot be read by every process")


@contextlib.contextmanager
def _plainly_named(folder: str) -> Iterator[str]:
    """`folder`, or a temporary link to it if Orbax would misread its name."""
    if paths.is_url(folder) or not _MISREAD.search(folder):
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="mfcn-") as scratch:
        if _MISREAD.search(scratch):
            raise InputError(f"Orbax can use neither {folder} nor {scratch}; set another TMPDIR")
        os.symlink(folder, link := os.path.join(scratch, "checkpoints"))
        yield link


@contextlib.contextmanager
def _explained(checkpoint: str, action: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # TensorStore reports a full disk as a ValueError or worse.
        text = str(error.__cause__ or error)
        code = re.search(r"os_error_code='(\d+)'|\[Errno (\d+)\]", text)
        cause = os.strerror(int(code[1] or code[2])) if code else text.split(" [source")[0]
        raise InputError(
            f"the checkpoint {checkpoint} cannot be {action}: {' '.join(cause.split())[:300]}"
        ) from error
