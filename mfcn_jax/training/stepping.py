"""The steps of a run, and the logging, validating and saving between them."""

import contextlib
import signal
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mfcn_jax.datasets.samples import Sample
from mfcn_jax.inference.localizer import Localizer
from mfcn_jax.loader import stream as loader
from mfcn_jax.runtime.process import release_freed_memory
from mfcn_jax.terminal import notice, progress_bar
from mfcn_jax.training import processes
from mfcn_jax.training.checkpoints import Checkpoints
from mfcn_jax.training.metrics import Metrics, Window, diverged
from mfcn_jax.training.step import State, Trainer
from mfcn_jax.training.validation import validate


class Stopped(Exception):
    """A signal stopped the run, after a checkpoint. The same call resumes it."""

    def __init__(self, step: int, number: int) -> None:
        super().__init__(f"stopped after a checkpoint at step {step}; run again to resume")
        self.exit_status = 128 + number


def run_steps(
    trainer: Trainer,
    state: State,
    stream: Any,
    validation: list[Sample],
    checkpoints: Checkpoints,
    folder: Path,
) -> State:
    """Train from `state` to the recipe's last step, or until a signal raises `Stopped`."""
    recipe, start = trainer.recipe, int(state.step)
    with contextlib.ExitStack() as stack:
        signals, bar = (
            stack.enter_context(processes.stop_signals()),
            stack.enter_context(progress_bar()),
        )
        batches = stack.enter_context(
            contextlib.closing(loader.batches(stream, recipe.batch_size, start))
        )
        log = (
            stack.enter_context(contextlib.closing(Metrics(folder, start)))
            if processes.is_leader()
            else None
        )
        task = bar.add_task("Compiling", total=recipe.steps, completed=start)
        window = Window()
        previous: dict[str, Any] = {"stop": False}
        for step in range(start + 1, recipe.steps + 1):
            state, metrics = trainer.step(state, window.timed(batches), bool(signals))
            window.steps.append(metrics)
            # Reading the step before keeps the devices busy, and every host reads the same one.
            stopping, previous = bool(previous["stop"]), metrics
            bar.advance(task)
            last = step == recipe.steps
            validating = bool(validation) and (last or step % recipe.validate_every == 0)
            saving = stopping or last or validating or step % recipe.checkpoint_every == 0
            if not (saving or step % recipe.log_every == 0):
                continue
            row = window.row(step, recipe.batch_size)
            if saving and not all(
                np.isfinite(x).all() for x in jax.tree.leaves(jax.device_get(state))
            ):
                raise diverged(f"the weights became NaN or infinite at step {step}")
            if validating:
                row |= _validation_row(trainer, state, validation)
            if log:
                log.write(step, row)
            if saving:
                checkpoints.save(step, state, row.get("validation/f1_best"))
                release_freed_memory()
            if stopping and not last:
                checkpoints.wait()
                raise Stopped(step, signals[0] if signals else signal.SIGTERM)
            bar.update(task, description=f"Loss {row['loss']:.4f}")
            window = Window()
    return state


def _validation_row(trainer: Trainer, state: State, samples: list[Sample]) -> dict[str, Any]:
    result = validate(Localizer(trainer.model(state)), samples)
    row = {f"validation/{name}": value for name, value in result.pixel.items()}
    row |= {"validation/floor_f1": result.floor["f1"], "validation/image_auc": result.image["auc"]}
    if result.pixel["f1"] is not None and processes.is_leader():
        pixel, floor = result.pixel, result.floor["f1"]
        notice(
            f"Step {int(state.step)}: validation f1 {pixel['f1']:.3f}, "
            f"f1_best {pixel['f1_best']:.3f}, floor {floor:.3f}"
        )
    return row
