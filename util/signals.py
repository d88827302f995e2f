"""The signals that ask a job to end: a run saves first, and its workers follow it."""

import ctypes
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

# Slurm ends a job with SIGTERM, and warns of it with whichever user signal was asked for.
# Windows has no user signals, and `load_policy` imports this file there.
_USER_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2) if hasattr(signal, "SIGUSR1") else ()
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, *_USER_SIGNALS)
_PR_SET_PDEATHSIG = 1


@contextmanager
def handling(numbers: Iterable[int], handler: Any) -> Iterator[None]:
    """Set these signals' handler for a while. Only the main thread can; in others, do nothing."""
    in_main = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.signal(number, handler) for number in numbers if in_main}
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, previous or signal.SIG_DFL)  # None: it was set outside Python


class StopRequest:
    """A signal handler that notes the first signal. A second Ctrl-C interrupts at once."""

    def __init__(self) -> None:
        self.signal: signal.Signals | None = None

    def listening(self) -> AbstractContextManager[None]:
        return handling(STOP_SIGNALS, self)

    def __call__(self, number: int, frame: object) -> None:
        if number == signal.SIGINT and self.signal is not None:
            raise KeyboardInterrupt
        self.signal = self.signal or signal.Signals(number)


def stop_requested() -> bool:
    """Whether a `StopRequest` is listening, and has received a signal."""
    handler = signal.getsignal(signal.SIGTERM)
    return isinstance(handler, StopRequest) and handler.signal is not None


def follow_parent() -> None:
    """Live exactly as long as the parent does, even if this process is stuck when that dies.

    Slurm signals every process of a job, and the parent needs its workers until it has saved.
    """
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)  # unlike SIG_IGN, not passed on to children
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
