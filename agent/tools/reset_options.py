"""A file of reset options: one JSON object per line, and one episode for each."""

import json
import warnings
from contextlib import closing, suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np

from ...util.console import warn
from ...util.errors import UserError, first_line
from ..env.base import Arrays
from ..env.config import EnvConfig
from ..env.make import make_env, task_spec
from ..env.single import SingleEnv
from ..env.vector import has_one_instance

Lines = dict[int, dict[str, Any]]  # each episode's options, by their line number


def read_reset_options(path: str) -> Lines:
    """Blank lines and comments, after `#` or `//`, are skipped."""
    try:
        data = Path(path).expanduser().read_bytes()
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise UserError(
            f"Cannot read reset_options={path}: {error.strerror}. "
            f"Check the path, from {Path.cwd()}."
        ) from error
    except UnicodeError as error:
        raise UserError(f"reset_options={path} is not UTF-8 text. Save it as UTF-8.") from error
    lines = {
        number: _parse(line.decode().strip(), f"{path}, line {number},")
        # As bytes, since text would also be split at a Unicode separator inside a string.
        for number, line in enumerate(text.encode().splitlines(), 1)
        if line.decode().strip() and not line.lstrip().startswith((b"#", b"//"))
    }
    if not lines:
        raise UserError(f"reset_options={path} is empty. Write one JSON object for each episode.")
    return lines


def _parse(line: str, place: str) -> dict[str, Any]:
    def refuse_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        names = [name for name, _ in pairs]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise UserError(f"{place} gives {repeated[0]!r} twice. Keep one.")
        return dict(pairs)

    def refuse_nan(word: str) -> float:
        if word == "NaN":
            raise UserError(f"{place} holds NaN. Give a number, or leave that option out.")
        return float(word)

    cause = ""
    try:
        options = json.loads(line, object_pairs_hook=refuse_repeats, parse_constant=refuse_nan)
    except json.JSONDecodeError as error:
        options, cause = None, f" ({error.msg}: column {error.colno})"
    if not isinstance(options, dict):
        raise UserError(
            f"{place} is not a JSON object{cause}. Write each episode's options on one line, "
            'such as {"start": [0.1, 0.2]}.'
        )
    return options


def fit_reset_options(lines: Lines, path: str, cfg: EnvConfig) -> list[dict[str, Any]]:
    """Each episode's options, in a form that the task has been seen to take.

    JSON has no arrays, so a task that refuses lists of numbers gets them as NumPy's.
    """
    if has_one_instance(cfg):  # it may be a robot, which no trial should move
        return list(lines.values())
    with closing(SingleEnv(make_env(cfg, task_spec(cfg)), cfg)) as env:
        env.reset(0)
        plain = env.observe()
        try:
            changes = _changes(env, plain, lines, path)
        except UserError:
            lines = {number: _with_arrays(options) for number, options in lines.items()}
            changes = _changes(env, plain, lines, path)
    # Most tasks ignore options that they do not know, in silence.
    if any(lines.values()) and not changes:
        warn(
            f"No line of {path} changes the first observation of {cfg.name}. Check that its "
            "reset() reads `options`, or add a wrapper that does, with env.wrappers."
        )
    return list(lines.values())


def _changes(env: SingleEnv, plain: Arrays, lines: Lines, path: str) -> bool:
    """Reset with every line, and tell whether any gives another observation than `plain`."""
    changes = False
    for number, options in lines.items():
        try:
            with warnings.catch_warnings(action="ignore"):
                env.reset(0, deepcopy(options))  # the task may change it
        except Exception as error:  # whatever the user's own task raises
            raise UserError(
                f"The task cannot reset with the options of {path}, line {number} "
                f"({type(error).__name__}: {first_line(error)}). Fix that line."
            ) from error
        changes = changes or not _alike(env.observe(), plain)
    return changes


def _with_arrays(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_arrays(item) for name, item in value.items()}
    if not isinstance(value, list):
        return value
    with suppress(ValueError):  # rows of different lengths
        if (array := np.array(value)).dtype.kind in "biuf":
            return array
    return [_with_arrays(item) for item in value]


def _alike(one: Arrays, other: Arrays) -> bool:
    return all(np.allclose(one[name], other[name], equal_nan=True) for name in one)
