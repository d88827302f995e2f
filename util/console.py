"""What a person sees: messages, and a progress bar that becomes plain lines in a log file."""

import os
import sys
import time
from typing import TextIO

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 10


def say(message: str) -> None:
    _write(message, sys.stdout)


def warn(message: str) -> None:
    _write(f"warning: {message}", sys.stderr)


def _write(message: str, stream: TextIO) -> None:
    if encoding := stream.encoding:  # a console may lack the characters of a user's text
        message = message.encode(encoding, "backslashreplace").decode(encoding)
    try:
        tqdm.write(message, file=stream)
        stream.flush()
    except OSError:  # a closed pipe or a full disk: the run matters more than its messages
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


class Progress:
    def __init__(self, label: str, done: float = 0.0) -> None:
        self._label, self._done_at_start = label, done
        self._start = self._last_line = time.monotonic()
        layout = "{l_bar}{bar}| {elapsed}{postfix}"
        self._bar = tqdm(desc=label, total=1.0, bar_format=layout) if sys.stderr.isatty() else None

    def show(self, done: float, status: str, news: bool = False) -> None:
        """`done` is the share of the budget used. `news` is never left out of a log file."""
        now = time.monotonic()
        left = (now - self._start) * (1 - done) / max(done - self._done_at_start, 1e-9)
        status = f"{tqdm.format_interval(left)} left, {status}"
        if self._bar is not None:
            self._bar.n = done
            self._bar.set_postfix_str(status)
        elif news or now - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = now
            say(f"{self._label} {done:4.0%}, {status}")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
