"""What a person sees: messages, and a progress bar that becomes plain lines in a log file."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from itertools import chain, repeat
from typing import Any, TextIO, cast

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 10


def say(message: str) -> None:
    _write(message, sys.stdout)


def warn(message: str) -> None:
    _write(f"warning: {message}", sys.stderr)


def _write(message: str, stream: TextIO) -> None:
    with _silenced_on_failure(stream):
        tqdm.write(_printable(message, stream), file=stream)
        stream.flush()


def _printable(text: str, stream: TextIO) -> str:
    """A console may lack the characters of a user's text."""
    encoding = stream.encoding
    return text.encode(encoding, "backslashreplace").decode(encoding) if encoding else text


@contextmanager
def _silenced_on_failure(stream: TextIO) -> Iterator[None]:
    try:
        yield
    except OSError:  # a closed pipe or a full disk: the run matters more than its messages
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


class _ForgivingStream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with _silenced_on_failure(self._stream):
            self._stream.write(_printable(text, self._stream))
        return len(text)

    def flush(self) -> None:
        with _silenced_on_failure(self._stream):
            self._stream.flush()


@contextmanager
def forgiving_output() -> Iterator[None]:
    """Let what Hydra, a library or the user's code prints survive a closed pipe, as `say` does."""
    out, err = (cast(TextIO, _ForgivingStream(stream)) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(out), redirect_stderr(err):
        try:
            yield
        finally:
            out.flush()  # or Python would, at exit, and complain


class Progress:
    def __init__(self, label: str) -> None:
        self._label, self._last_line = label, time.monotonic()
        self._first: tuple[float, float] | None = None  # the time and share of the first `show`
        layout = "{l_bar}{bar}| {elapsed}{postfix}"
        self._bar = tqdm(desc=label, total=1.0, bar_format=layout) if sys.stderr.isatty() else None
        self._below: list[tqdm[Any]] = []

    def show(self, done: float, status: str, news: bool = False) -> None:
        """`done` is the share of the budget used. `news` is never left out of a log file.

        A terminal shows each further line of `status` below the bar, where it is not cut off.
        """
        now = time.monotonic()
        if self._first is None:  # the first round has start-up costs, and so foretells nothing
            self._first = now, done
        elif done > self._first[1]:
            left = (now - self._first[0]) * max(1 - done, 0) / (done - self._first[1])
            status = f"{tqdm.format_interval(left)} left, {status}"
        lines = status.split("\n")
        if self._bar is not None:
            self._bar.n = done
            self._bar.set_postfix_str(lines[0])
            self._below += [tqdm(bar_format="  {desc}") for _ in lines[1 + len(self._below) :]]
            for row, line in zip(self._below, chain(lines[1:], repeat("")), strict=False):
                row.set_description_str(line)
        elif news or now - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = now
            say(f"{self._label} {done:4.0%}, {' | '.join(lines)}")

    def close(self) -> None:
        if self._bar is not None:
            for row in (self._bar, *self._below):
                row.close()
