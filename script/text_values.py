"""Quoting paths and other text for Hydra, so that a user needs only the shell's quotes.

Hydra's grammar refuses `é`, `=` and brackets, sweeps at a comma, and reads `2024_12_29` as a
number. The schemas say which keys hold text. What Hydra reads rightly is left as it was typed.
"""

import functools
import os
import re
import typing
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException

from ..agent.dataset.paths import matches
from ..agent.jobs.table import JOBS
from ..agent.run.overrides import as_override, in_quotes
from ..util.errors import UserError

_ONE_FOLDER = ("logdir", "hydra.sweep.dir")  # never swept, and need not exist
_MOST_COMMAS = 8  # in the name of one file among several


def quote_text(argument: str, sweeps: bool = False) -> str:
    """`key=value` as Hydra must get it. With `sweeps`, commas may separate values."""
    if not (match := re.fullmatch(r"(\+*)([\w.]+)=(.+)", argument, re.DOTALL)):
        return argument
    prefix, name, value = match.groups()
    takes_list = _text_keys().get(name)
    if takes_list is None and name.endswith("_path"):  # of DPPO's files, or of a user's class
        takes_list = False
    if takes_list is None:
        # Such as env.kwargs.xml_file: it has no type, so only a file shows that it is a path.
        if _exists(value) and _is_refused(value, sweeps):
            return f"{prefix}{name}={as_override(value)}"
        return argument
    values = [value]
    if name not in _ONE_FOLDER and "," in value and (sweeps or not _exists(value)):
        parts = _split(value)
        if sweeps or all(map(_is_found, parts)):  # for the latter, Hydra asks for --multirun
            values = parts
    return f"{prefix}{name}={','.join(_quote(each, takes_list) for each in values)}"


@functools.cache
def _text_keys() -> dict[str, bool]:
    """Each key that holds text in some job, and whether it may hold a list of paths instead."""
    keys = {"hydra.sweep.dir": False, "hydra.searchpath": True}
    for spec in JOBS.values():
        for name, hint in _leaves(spec.schema):
            kinds = {typing.get_origin(kind) or kind for kind in (hint, *typing.get_args(hint))}
            is_text = str in kinds and typing.get_origin(hint) not in (list, dict)
            if is_text or name in spec.paths:
                keys[name] = keys.get(name, False) or bool(kinds & {list, Any})
    return keys


@functools.cache
def _hints(schema: Any) -> dict[str, Any]:
    return typing.get_type_hints(schema)


def _leaves(schema: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, hint in _hints(schema).items():
        if section := next(filter(is_dataclass, (hint, *typing.get_args(hint))), None):
            yield from _leaves(section, f"{prefix}{name}.")
        else:
            yield prefix + name, hint


def _quote(text: str, takes_list: bool = False) -> str:
    parsed = _parse(text)
    if parsed and not parsed.is_sweep_override():
        value = parsed.value()
        if value is None or (type(value) in (str, int) and str(value) == text and "$" not in text):
            return text
    if _exists(text):
        return as_override(text)
    if takes_list and text.startswith("[") and text.endswith("]"):
        items = _split(text[1:-1]) if text[1:-1].strip() else []
        return f"[{','.join(map(_quote, items))}]"
    if parsed and parsed.is_sweep_override():
        return text if re.fullmatch(r"\w+\(.*\)", text) else in_quotes(text)  # choice(a,b)
    if parsed and isinstance(parsed.value(), str):  # quoted, escaped or interpolated already
        return text
    return in_quotes(text)


def _split(text: str) -> list[str]:
    """Cut at the commas that belong to no file's name, quotes or brackets.

    Of all ways to cut it, this is the finest that leaves the fewest parts naming no file.
    """
    parts = _outside_brackets(text)
    best: dict[int, tuple[int, list[str]]] = {len(parts): (0, [])}  # for the parts from here on
    for start in reversed(range(len(parts))):
        n_missing, rest = best[start + 1]
        best[start] = n_missing + (not _is_found(parts[start].strip())), [parts[start], *rest]
        for stop in range(start + 2, min(len(parts), start + 1 + _MOST_COMMAS) + 1):
            n_missing, rest = best[stop]
            joined = ",".join(parts[start:stop])
            if n_missing < best[start][0] and _is_found(joined.strip()):
                best[start] = n_missing, [joined, *rest]
    return [part.strip() for part in best[0][1]] if len(parts) > 1 else parts


def _outside_brackets(text: str) -> list[str]:
    """A bracket or quote that never closes is part of a name, and protects no comma."""
    pieces, parts, start = text.split(","), [], 0
    while start < len(pieces):
        stops = range(start + 1, len(pieces) + 1)
        stop = next((i for i in stops if _is_closed(",".join(pieces[start:i]))), start + 1)
        parts.append(",".join(pieces[start:stop]))
        start = stop
    return parts


def _is_closed(text: str) -> bool:
    bare = re.sub(r"""(^|[\[(,])\s*("(\\.|[^"\\])*"|'(\\.|[^'\\])*')""", r"\1", text)
    if re.search(r"""(^|[\[(,])\s*["']|\\$""", bare):  # an open quote, or an escaped comma
        return False
    return all(bare.count(left) <= bare.count(right) for left, right in ("[]", "()", "{}"))


def _exists(text: str) -> bool:
    return os.path.lexists(os.path.expanduser(text))


def _is_found(text: str) -> bool:
    """Whether it names a file, or is a glob that matches one."""
    with suppress(UserError, RuntimeError):  # the latter for `~nobody`
        return bool(text) and _exists(str(matches(Path(text).expanduser())[0]))
    return False


def _is_refused(value: str, sweeps: bool) -> bool:
    parsed = _parse(value)
    return parsed is None or (parsed.is_sweep_override() and not sweeps)


def _parse(value: str) -> Override | None:
    try:
        return OverridesParser.create().parse_override(f"key={value}")
    except HydraException:
        return None
