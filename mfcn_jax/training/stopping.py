"""Stopping a run on a signal, at one step on every machine."""

import contextlib
import signal
import threading
from collections.abc import Iterator

import jax
from jax.experimental import multihost_utils


class Stop:
    """Whether the run has been asked to stop. `number` is the signal that asked."""

    def __init__(self) -> None:
        self.number: int | None = None
        # JAX's preemption service listens for SIGTERM, and agrees on a step over the network that
        # joins the processes. No step then has to carry a flag for the host to read.
        self.shared = jax.process_count() > 1 and jax.config.values["jax_enable_preemption_service"]

    def request(self, number: int = signal.SIGTERM) -> None:
        self.number = self.number or number
        if self.shared:
            signal.raise_signal(signal.SIGTERM)

    def is_due(self, step: int) -> bool:
        """Call this once for every step."""
        if self.shared:
            return multihost_utils.reached_preemption_sync_point(step)
        return self.number is not None


@contextlib.contextmanager
def stop_on_signals() -> Iterator[Stop]:
    """Take SIGTERM, SIGHUP and Ctrl-C as requests to stop. A second Ctrl-C interrupts at once."""
    stop = Stop()

    def receive(number: int, _: object) -> None:
        if stop.number and number == signal.SIGINT:
            raise KeyboardInterrupt
        stop.request(number)

    numbers = {signal.SIGINT} if stop.shared else {signal.SIGINT, signal.SIGTERM}
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Under nohup the run goes on.
        numbers.add(signal.SIGHUP)
    if threading.current_thread() is not threading.main_thread():
        numbers.clear()
    previous = {number: signal.signal(number, receive) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
