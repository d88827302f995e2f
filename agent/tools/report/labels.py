"""Telling a section's groups apart by what the user typed."""

import json
import posixpath
from collections import Counter
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from .runs import FINISHED, Run

Shown = dict[str, str | None]  # a group's differing settings, as text

# Each decides which other keys a config has.
KIND_KEYS = ("job", "policy.kind", "network.kind")
FOLDER = "folder"  # stands in for a setting where the same command gave different configs

_SHORT_LABEL = 3  # up to this many differing keys are all named


@dataclass
class Group:
    settings: dict[str, Any]
    repeat: int  # above 0 where these settings were run again with the same seed
    runs: list[Run]
    label: str = ""
    shown: Shown = field(default_factory=dict)  # the settings that the label is made of

    @property
    def finished(self) -> list[Run]:
        return [run for run in self.runs if run.status == FINISHED]

    @property
    def source(self) -> str | None:
        """The key of the checkpoint that it took its policy and task from."""
        key = self.runs[0].spec.inherits
        return key if self.settings.get(key or "") else None


def within(key: str, prefixes: list[str] | tuple[str, ...]) -> bool:
    return any(key == prefix or key.startswith(f"{prefix}.") for prefix in prefixes)


def label_groups(groups: list[Group], differing: list[str]) -> list[str]:
    """Label each group with a few settings that tell it from the rest, and return their keys."""
    # An evaluation means nothing without its checkpoint, even if all have the same.
    always = {g.source for g in groups if g.source and not g.runs[0].spec.trains}
    columns = {key: show_values(groups, key) for key in [*always, *differing]}
    values = [{key: column[i] for key, column in columns.items()} for i in range(len(groups))]
    for group, own in zip(groups, values, strict=True):
        first, further = _candidates(group, groups, list(columns))
        chosen = _distinguishing_keys(own, values, first, further)
        group.shown = {key: own[key] for key in [*always, *chosen]}
    alike = Counter(as_text([group.shown, group.repeat]) for group in groups)
    for group in groups:
        if alike[as_text([group.shown, group.repeat])] > 1:
            group.shown[FOLDER] = _folder_of(group, groups)
    keys = list(dict.fromkeys(key for group in groups for key in group.shown))
    for group in groups:
        guesses = group.runs[0].typed is None and not group.source
        plain = (guesses and group.settings.get("policy.kind")) or group.settings["job"]
        again = f" (repeat {group.repeat})" if group.repeat else ""
        group.label = f"{spell(group.shown, keys) or plain}{again}"
    return keys


def _candidates(group: Group, groups: list[Group], keys: list[str]) -> tuple[list[str], list[str]]:
    """Of `keys`: those that its label begins with, and those that it may go on to use."""
    kin = [other for other in groups if other.settings["job"] == group.settings["job"]]
    if group.runs[0].typed is not None:
        runs = [run for other in kin for run in other.runs]
        choices = {"job", *(key for run in runs for key in run.choices)}
        typed = [key for run in runs for key in run.typed or () if key not in choices]
        keys = [key for key in keys if key in choices or within(key, typed)]
    elif source := group.source:
        # What was typed is not known. Runs from one checkpoint can only differ by that, though.
        several = len({as_text(other.settings.get(source)) for other in kin}) > 1
        return [key for key in keys if key == "job" or (key == source and several)], keys
    return [key for key in KIND_KEYS if key in keys], keys


def _distinguishing_keys(
    own: Shown, every: list[Shown], first: list[str], further: list[str]
) -> list[str]:
    """`first`, and then all of `further` that differ if they are few, else the most varied."""
    keys, most = list(first), _SHORT_LABEL
    while True:
        alike = [other for other in every if all(other[key] == own[key] for key in keys)]
        variety = {key: len({other[key] for other in alike}) for key in further}
        left = [key for key in further if variety[key] > 1]
        if len(left) <= most:
            return keys + left
        keys.append(max(left, key=variety.__getitem__))
        most = 0


def _folder_of(group: Group, groups: list[Group]) -> str:
    """The one that holds its runs and no others, or else its first run's."""
    folder = posixpath.commonpath([run.name for run in group.runs])
    others = (run.name for other in groups if other is not group for run in other.runs)
    shared = not folder or any(name.startswith(f"{folder}/") for name in others)
    return group.runs[0].name if shared else folder


def spell(shown: Shown, keys: list[str]) -> str:
    """Such as `flow, actor_lr=0.001`. Names are as short as keeps `keys` apart."""
    ends, parts = Counter(key.rpartition(".")[2] for key in keys), []
    for key, value in shown.items():
        end = key.rpartition(".")[2]
        name = end if ends[end] == 1 and end not in ("kind", "name", "path") else key
        if key not in (*KIND_KEYS, FOLDER):
            parts.append(f"no {name}" if value is None else f"{name}={value}")
        elif value is not None:
            parts.append(value)
    return ", ".join(parts)


def show_values(groups: list[Group], key: str) -> list[str | None]:
    """Each group's value, as briefly as keeps different values apart. None where it has none."""
    values = [group.settings.get(key) for group in groups]
    full = [value if isinstance(value, str) else as_text(value) for value in values]
    paths = [value for value in values if isinstance(value, str)]
    shared = _shared_folder(paths) if key.endswith(("path", "checkpoint")) else ""
    brief = [
        f"{value:.3g}" if isinstance(value, float) else text.removeprefix(shared)
        for value, text in zip(values, full, strict=True)
    ]
    texts = brief if len(set(brief)) == len(set(full)) else full
    return [text if key in g.settings else None for g, text in zip(groups, texts, strict=True)]


def _shared_folder(paths: list[str]) -> str:
    """What all begin with. It stops short of a run's own name, which a checkpoint is known by."""
    runs = (path.rstrip("/").partition("/checkpoint/")[0] for path in paths)
    levels = zip(*(run.split("/")[:-1] for run in runs), strict=False)
    return "".join(f"{names[0]}/" for names in takewhile(lambda n: len(set(n)) == 1, levels))


def as_text(value: Any) -> str:
    return json.dumps(value, sort_keys=True, default=str, ensure_ascii=False, separators=(",", ":"))
