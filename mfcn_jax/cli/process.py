"""What the command line changes in its own process, so that a job ends well and says why."""

import contextlib
import inspect
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator


class Terminated(BaseException):
    """SIGTERM or SIGHUP has come. Like Ctrl-C, it lets a job keep what it has finished."""

    def __init__(self, number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.exit_status = 128 + number


@contextlib.contextmanager
def signals_as_exceptions() -> Iterator[None]:
    """Raise `Terminated` at the first signal. One that is ignored, as under nohup, stays so."""
    received: list[int] = []
    pid = os.getpid()

    def receive(number: int, _: object) -> None:
        # A closing terminal sends SIGHUP twice, but a second SIGTERM means at once.
        if os.getpid() != pid or (received.count(signal.SIGTERM) and number == signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        received.append(number)
        if len(received) == 1:
            raise Terminated(number)

    in_main = threading.current_thread() is threading.main_thread()
    wanted = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    numbers = [n for n in wanted if in_main and signal.getsignal(n) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, receive)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def quiet_libraries() -> None:
    """Keep libraries from printing what our own one-line messages already say."""
    # XLA logs harmless remarks, such as on its cache, as errors. Its faults arrive as exceptions.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Without a network, the hub's client would log each retry above our message.
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    # Orbax raises a failed read or write. It also logs it from each thread, and abandons the
    # other arrays' coroutines, each of which then prints a traceback.
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    logging.getLogger("gcsfs").setLevel(logging.CRITICAL)
    if sys.unraisablehook is sys.__unraisablehook__:
        sys.unraisablehook = _report_unraisable
        make_record = logging.getLogRecordFactory()

        def demoting(*args: object, **kwargs: object) -> logging.LogRecord:
            record = make_record(*args, **kwargs)
            if _is_orbax(record.pathname) and record.levelno == logging.ERROR:
                record.levelno = -1  # Below the level of any handler.
            return record

        logging.setLogRecordFactory(demoting)


def _is_orbax(source_file: str) -> bool:
    return f"{os.sep}orbax{os.sep}" in source_file


def _report_unraisable(event: "sys.UnraisableHookArgs") -> None:
    abandoned = inspect.iscoroutine(event.object) and _is_orbax(event.object.cr_code.co_filename)
    if not (abandoned or str(event.exc_value) == "Event loop is closed"):
        sys.__unraisablehook__(event)
