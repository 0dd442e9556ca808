"""A run's figures, as `metrics.jsonl` and as TensorBoard events."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar

from mfcn_jax.errors import InputError
from mfcn_jax.storage.output import write_text

METRICS = "metrics.jsonl"


class Metrics:
    """Rows after step `start`, which a resumed run is about to repeat, are dropped."""

    def __init__(self, folder: Path, start: int) -> None:
        self._path = folder / METRICS
        lines = self._path.read_text().splitlines(keepends=True) if self._path.exists() else []
        kept = [line for line in lines if line.endswith("\n") and json.loads(line)["step"] <= start]
        write_text(self._path, "".join(kept))
        # This writer has no thread of its own, so a full disk is an error here and not a hang.
        self._events = EventsWriter(str(folder / "events"))
        self._events.write_event(
            Event(step=start + 1, session_log=SessionLog(status=SessionLog.START))
        )

    def write(self, step: int, values: dict[str, Any]) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps({"step": step, **values}) + "\n")
        for name, value in values.items():
            if value is not None:
                event = Event(wall_time=time.time(), step=step, summary=scalar(name, value))
                self._events.write_event(event)
        self._events.flush()

    def close(self) -> None:
        self._events.close()


class Window:
    """The steps since the last row of metrics."""

    def __init__(self) -> None:
        self.began, self.waited = time.perf_counter(), 0.0
        self.steps: list[dict[str, Any]] = []

    def timed(self, batches: Iterator[Any]) -> Any:
        began = time.perf_counter()
        batch = next(batches)
        self.waited += time.perf_counter() - began
        return batch

    def row(self, step: int, batch_size: int) -> dict[str, Any]:
        steps = jax.device_get(self.steps)
        elapsed = time.perf_counter() - self.began
        for number, metrics in enumerate(steps, step - len(steps) + 1):
            if not np.isfinite(metrics["loss"]):
                raise diverged(f"the loss became {metrics['loss']} at step {number}")
        means = {k: float(np.mean([s[k] for s in steps])) for k in ("loss", "predicted_share")}
        speed = len(steps) * batch_size / elapsed
        return means | {"images_per_second": speed, "data_wait": self.waited / elapsed}


def diverged(what: str) -> InputError:
    """The error for a run whose numbers have overflowed."""
    return InputError(f"{what}; earlier checkpoints are kept. Try a lower learning_rate")
