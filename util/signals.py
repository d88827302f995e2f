"""Turning the signals that ask a job to end into a request that it can act on when it suits."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# Slurm ends a job with SIGTERM, and warns of it with whichever user signal was asked for.
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


class StopRequest:
    def __init__(self) -> None:
        self.signal: signal.Signals | None = None

    @contextmanager
    def listening(self) -> Iterator[None]:
        """A second Ctrl-C does not wait. Only the main thread can hear signals."""
        heard = _SIGNALS if threading.current_thread() is threading.main_thread() else ()
        earlier = {number: signal.signal(number, self._hear) for number in heard}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _hear(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and self.signal is not None:
            raise KeyboardInterrupt
        self.signal = self.signal or signal.Signals(number)
