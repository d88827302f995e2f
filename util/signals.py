"""The signals that ask a job to end: a run saves first, and its workers follow it."""

import ctypes
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# Slurm ends a job with SIGTERM, and warns of it with whichever user signal was asked for.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_PR_SET_PDEATHSIG = 1


class StopRequest:
    def __init__(self) -> None:
        self.signal: signal.Signals | None = None

    @contextmanager
    def listening(self) -> Iterator[None]:
        """A second Ctrl-C does not wait. Only the main thread can hear signals."""
        heard = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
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


def follow_parent() -> None:
    """Live exactly as long as the parent does, even if this process is stuck when that dies.

    Slurm signals every process of a job, and the parent needs its workers until it has saved.
    """
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)  # unlike SIG_IGN, not passed on to children
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
