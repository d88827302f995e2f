"""How task files name parts of an observation. Parsed, never evaluated; imports no torch."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from ..util.errors import UserError, suggest

ACTION = "action"


class Part(NamedTuple):
    """`key`, `key[4]` or `key[2:4]`, counted over the key's numbers in row order."""

    key: str
    start: int | None = None
    stop: int | None = None

    @property
    def span(self) -> slice:
        return slice(self.start, self.stop)

    def size(self, shapes: Mapping[str, list[int]], asked_by: str) -> int:
        """How many numbers it names. Refuses a part that `shapes` lacks."""
        if self.key not in shapes:
            raise UserError(
                f"{asked_by} names {self.key!r}, which is not an observation key. "
                f"{suggest(self.key, shapes)}"
            )
        total = math.prod(shapes[self.key])
        size = len(range(total)[self.span])
        if not size or max(abs(self.start or 0), abs(self.stop or 0)) > total:
            raise UserError(
                f"{asked_by} does not fit {self.key!r}, which has {total} numbers. "
                f"Take a range within 0:{total}."
            )
        return size


class Transform(NamedTuple):
    """`function(part - origin)`, where the function and the origin are optional."""

    function: str | None
    part: Part
    origin: Part | None

    @property
    def keys(self) -> list[str]:
        """The observation keys that it reads."""
        return [part.key for part in (self.part, self.origin) if part and part.key != ACTION]

    def names(self, shapes: Mapping[str, list[int]]) -> list[str]:
        """Each of its numbers, by the one it mainly comes from."""
        indices = range(math.prod(shapes[self.part.key]))[self.part.span]
        return [f"{self.part.key}[{index}]" for index in indices]


def parse_part(text: object, asked_by: str) -> Part:
    pattern = r"([^\[\]()]+?)(?:\[(?:(-?\d{1,9})|(-?\d{1,9})?:(-?\d{1,9})?)\])?"
    found = re.fullmatch(pattern, text.strip()) if isinstance(text, str) else None
    if not found:
        raise UserError(f"{asked_by}: cannot read {text!r}. Write key, key[4] or key[2:4].")
    index, start, stop = (None if group is None else int(group) for group in found.groups()[1:])
    if index is None:
        return Part(found[1], start, stop)
    return Part(found[1], index, index + 1 or None)


def parse_transform(text: str) -> Transform:
    asked_by = f"The transform {text!r}"
    call = re.fullmatch(r"\s*(sin|cos)\((.*)\)\s*", text)
    terms = (call[2] if call else text).split(" - ")
    try:
        part, *origins = (parse_part(term, asked_by) for term in terms)
    except UserError:
        origins = None
    if origins is None or len(origins) > 1:
        raise UserError(
            f"{asked_by} cannot be read. Write key[2:4], key[2:4] - key[0:2] (with the spaces), "
            "sin(key[4]), cos(key[4]) or action[0:2] - key[0:2]."
        )
    origin = origins[0] if origins else None
    if (origin and origin.key == ACTION) or (part.key == ACTION and (call or not origin)):
        raise UserError(f"{asked_by}: actions can only be made relative: action[0:2] - key[0:2].")
    return Transform(call[1] if call else None, part, origin)
