"""The ways in which a job ends early and explains itself, with no traceback."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake in the user's input. The message names the culprit and the fix."""


class RunError(RuntimeError):
    """The input was sound and the run failed all the same. The message says what to do."""


class Stopped(BaseException):
    """A signal ended the run, which has saved itself. Like Ctrl-C, it passes `except Exception`."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message, signal)
        self.signal = signal

    def __str__(self) -> str:
        return str(self.args[0])


def suggest(word: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence that offers the nearest known name, or else lists them all."""
    names = sorted(known)
    if close := difflib.get_close_matches(word, names, n=1, cutoff=0.75):
        return f"Did you mean {prefix}{close[0]}?"
    return f"Choose from: {', '.join(names)}."


def first_line(error: BaseException) -> str:
    """A library's error, cut down to fit inside one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(". ") if lines else type(error).__name__
