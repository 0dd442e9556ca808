"""Turning the steps since the last row of metrics into the next, without holding the devices up."""

import time
from collections.abc import Iterator

import jax
import numpy as np

from mfcn_jax.augmentation.batch import Batch
from mfcn_jax.errors import InputError
from mfcn_jax.training.step import StepMetrics

Row = dict[str, float | None]


def diverged(what: str) -> InputError:
    """The error for a run whose numbers have overflowed."""
    return InputError(f"{what}; earlier checkpoints are kept. Try a lower learning_rate")


class Window:
    """The metrics of the steps that have been sent to the devices and not yet logged."""

    def __init__(self, step: int, batch_size: int) -> None:
        self._logged, self._batch_size = step, batch_size
        self._steps: list[StepMetrics] = []
        self.restart_clock()

    def restart_clock(self) -> None:
        self._began, self._waited = time.perf_counter(), 0.0

    def add(self, metrics: StepMetrics) -> None:
        self._steps.append(metrics)

    def is_done(self) -> bool:
        """Whether the devices have finished every step. Asking neither reads nor waits."""
        return not self._steps or self._steps[-1]["loss"].is_ready()  # type: ignore[attr-defined]

    def next_batch(self, batches: Iterator[Batch]) -> Batch:
        """The wait for it counts unless the devices had work to the end of it."""
        began = time.perf_counter()
        batch = next(batches)
        self._waited += (time.perf_counter() - began) * self.is_done()
        return batch

    def row(self, step: int) -> Row:
        """The means over the steps up to `step`. This is the host's only read of the devices."""
        count = step - self._logged
        steps, self._steps = jax.device_get(self._steps[:count]), self._steps[count:]
        for number, metrics in enumerate(steps, self._logged + 1):
            if not np.isfinite(metrics["loss"]):
                raise diverged(f"the loss became {metrics['loss']} at step {number}")
        elapsed = time.perf_counter() - self._began
        means = {name: float(np.mean([own[name] for own in steps])) for name in steps[0]}
        if "learning_rate" in means:
            means["learning_rate"] = float(steps[-1]["learning_rate"])
        row: Row = {name: mean if np.isfinite(mean) else None for name, mean in means.items()}
        row["images_per_second"] = count * self._batch_size / elapsed
        row["data_wait"] = self._waited / elapsed
        self._logged = step
        self.restart_clock()
        return row
