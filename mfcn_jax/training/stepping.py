"""The steps of a run, and the logging, validating and saving between them."""

import contextlib
import signal
import time
from collections.abc import Callable, Iterator

from mfcn_jax.augmentation.batch import Batch
from mfcn_jax.runtime.process import release_freed_memory
from mfcn_jax.terminal import progress_bar
from mfcn_jax.training import processes
from mfcn_jax.training.checkpoints import Checkpoints
from mfcn_jax.training.metrics import Metrics
from mfcn_jax.training.state import State
from mfcn_jax.training.step import Trainer
from mfcn_jax.training.stopping import Stop, stop_on_signals
from mfcn_jax.training.validation import Validation
from mfcn_jax.training.window import Row, Window, diverged

OnMetrics = Callable[[Row], object]


class Stopped(Exception):
    """A signal stopped the run, after a checkpoint. The same call resumes it."""

    def __init__(self, step: int, number: int) -> None:
        super().__init__(f"stopped after a checkpoint at step {step}; run again to resume")
        self.exit_status = 128 + number


class _Log:
    """Where the first process sends rows. If `on_metrics` fails, the run saves and stops."""

    def __init__(self, folder: str, start: int, on_metrics: OnMetrics | None, stop: Stop) -> None:
        self._file = Metrics(folder, start or -1) if processes.is_leader() else None
        self._on_metrics, self._stop = on_metrics, stop
        self.failure: Exception | None = None

    def write(self, step: int, row: Row) -> None:
        if self._file is None:
            return
        self._file.write(step, row := row | {"wall_time": time.time()})
        try:
            if self._on_metrics and not self.failure:
                self._on_metrics({"step": step} | row)
        except Exception as error:
            self.failure = error
            self._stop.request()

    def flush(self) -> None:
        if self._file:
            self._file.flush()

    close = flush


def run_steps(
    trainer: Trainer,
    state: State,
    batches: Iterator[Batch],
    validation: Validation,
    checkpoints: Checkpoints,
    folder: str,
    on_metrics: OnMetrics | None = None,
) -> State:
    """Train from `state` to the recipe's last step, or until a signal raises `Stopped`."""
    recipe, start = trainer.recipe, int(state.step)

    def save(step: int, row: Row, validating: bool) -> None:
        if not trainer.is_finite(state):
            raise diverged(f"the weights became NaN or infinite at step {step}")
        if not validating:
            log.write(step, row)
        log.flush()
        checkpoints.save(step, state.as_saved())  # First, because validation can fail.
        if validating:
            try:
                row = row | validation.row(trainer.model(state), step)
            finally:
                log.write(step, row)
            checkpoints.rate(step, row["validation/f1_best"])
        release_freed_memory()

    with (
        stop_on_signals() as stop,
        contextlib.closing(_Log(folder, start, on_metrics, stop)) as log,
        progress_bar() as bar,
    ):
        task = bar.add_task("Compiling", total=recipe.steps, completed=start)
        if start == 0 and validation.samples:
            log.write(0, validation.row(trainer.model(state), 0))
        window = Window(start, recipe.batch_size)
        unlogged: list[int] = []
        for step in range(start + 1, recipe.steps + 1):
            state, metrics = trainer.step(state, window.next_batch(batches))
            window.add(metrics)
            bar.advance(task)
            stopping, last = stop.is_due(step), step == recipe.steps
            validating = bool(validation.samples) and (last or step % recipe.validate_every == 0)
            saving = stopping or last or validating or step % recipe.checkpoint_every == 0
            if step % recipe.log_every == 0 and not saving:
                unlogged.append(step)
            # A step is read once the next is on its way, so that the devices are never left idle.
            while unlogged and (unlogged[0] < step or window.is_done()):
                log.write(unlogged[0], row := window.row(unlogged.pop(0)))
                bar.update(task, description=f"Loss {row['loss']:.4f}")
            if saving:
                save(step, window.row(step), validating)
                window.restart_clock()
            if stopping or last:
                checkpoints.wait()
                if log.failure:
                    raise log.failure
                if not last:
                    raise Stopped(step, stop.number or signal.SIGTERM)
    return state
