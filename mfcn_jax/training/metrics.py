"""A run's figures, as `metrics.jsonl` and as TensorBoard events."""

import json
import socket
import struct
import time
from collections.abc import Mapping

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.record_writer import masked_crc32c
from tensorboardX.summary import scalar

from mfcn_jax.storage import paths
from mfcn_jax.storage.output import writing
from mfcn_jax.terminal import notice

METRICS = "metrics.jsonl"
_UPLOAD_SECONDS = 15  # An object cannot grow: each upload sends the whole file again.


class Metrics:
    """Rows after step `start`, which a resumed run is about to repeat, are dropped."""

    def __init__(self, folder: paths.PathLike, start: int) -> None:
        self._rows = paths.join(folder, METRICS)
        name = f"events.out.tfevents.{time.time():.6f}.{socket.gethostname()}"
        self._events = paths.join(folder, name)
        self._pending = {self._rows: bytearray(), self._events: bytearray()}
        kept = _rows_until(self._rows, start)
        with writing(self._rows):
            paths.write_bytes(self._rows, kept, durable=True)
        self._add_event(file_version="brain.Event:2")
        self._add_event(step=start + 1, session_log=SessionLog(status=SessionLog.START))
        self.flush()

    def write(self, step: int, values: Mapping[str, float | None]) -> None:
        """Add a row. At a URL it may be held back for some seconds, or until `flush`."""
        self._pending[self._rows] += json.dumps({"step": step, **values}).encode() + b"\n"
        for name, value in values.items():
            if value is not None:
                self._add_event(step=step, summary=scalar(name, value))
        if not paths.is_url(self._rows) or time.monotonic() - self._flushed > _UPLOAD_SECONDS:
            self.flush()

    def flush(self) -> None:
        for path, content in self._pending.items():
            if content:
                self._pending[path] = bytearray()
                with writing(path):
                    paths.append_bytes(path, bytes(content))
        self._flushed = time.monotonic()

    def close(self) -> None:
        self.flush()

    def _add_event(self, **fields: object) -> None:
        # TensorBoard's own writers bring their own threads and their own cloud clients.
        event = Event(wall_time=time.time(), **fields).SerializeToString()
        for part in struct.pack("<Q", len(event)), event:
            self._pending[self._events] += part + struct.pack("<I", masked_crc32c(part))


def _rows_until(path: str, last: int) -> bytes:
    """The whole rows up to step `last`. A crash can leave NULs, or half a row, anywhere."""
    content = paths.read_bytes(path) if paths.exists(path) else b""
    kept, damaged = [], 0
    for line in filter(None, content.replace(b"\0", b"\n").splitlines()):
        try:
            if json.loads(line)["step"] <= last:
                kept.append(line + b"\n")
        except (ValueError, KeyError, TypeError):
            damaged += 1
    if damaged or b"\0" in content:
        notice(f"{path} was damaged; its whole rows are kept")
    return b"".join(kept)
