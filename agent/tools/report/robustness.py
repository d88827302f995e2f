"""Scores against a setting of the simulator, such as a mass, from a sweep of `eval` over it."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

from .groups import Section
from .labels import FOLDER, Group, as_text, show_values, spell, within
from .tables import Record, Table, in_natural_order, outcome, outcome_cells

MEASURES = {"success": "Success rate", "return": "Return"}

_PHYSICS = ("env.kwargs", "env.wrappers")


class Sweep(NamedTuple):
    key: str
    values: dict[str, Any]  # as text and as they were given, in order. None where it was not set.
    lines: dict[str, dict[str, Group]]  # by label, and then by value

    @property
    def measures(self) -> list[str]:
        """Those that every point has."""
        records = [outcome(g.finished) for line in self.lines.values() for g in line.values()]
        return [x for x in MEASURES if all(record[f"final_{x}"] is not None for record in records)]


def find_sweeps(section: Section) -> list[Sweep]:
    keys = [key for key in section.named if within(key, _PHYSICS)]
    sweeps = [_sweep(section, key) for key in keys] if section.stage == "evaluation" else []
    return [sweep for sweep in sweeps if sweep.lines]


def _sweep(section: Section, key: str) -> Sweep:
    """A line for each combination of the other settings that was scored at two values or more."""
    groups = section.groups
    others = {x: show_values(groups, x) for x in section.named if x not in (key, FOLDER)}
    lines: dict[str, dict[str, Group]] = defaultdict(dict)
    seen: Counter[str] = Counter()
    for index, (group, value) in enumerate(zip(groups, show_values(groups, key), strict=True)):
        if any(run.score("final") for run in group.finished):
            own = {x: column[index] for x, column in others.items() if column[index] is not None}
            label, value = spell(own, section.named) or "score", value or "default"
            repeat = seen[point := as_text([label, value])]
            seen[point] += 1
            lines[f"{label} (repeat {repeat})" if repeat else label][value] = group
    # Checkpoints stay in the order in which they were run.
    ordered = sorted(lines.items(), key=lambda item: min(g.runs[0].place for g in item[1].values()))
    kept = {label: line for label, line in ordered if len(line) > 1}
    values = {text: g.settings.get(key) for line in kept.values() for text, g in line.items()}
    return Sweep(key, {text: values[text] for text in sorted(values, key=in_natural_order)}, kept)


def covers(sweeps: list[Sweep], section: Section) -> bool:
    """Whether the sweeps' tables leave nothing for the usual one to add."""
    shown = {g.label for sweep in sweeps for line in sweep.lines.values() for g in line.values()}
    return shown == {group.label for group in section.groups}


def sweep_table(sweep: Sweep) -> Table:
    """A row for each value and a column for each policy: its success, or else its return."""
    column = f"final {sweep.measures[0]}"
    rows = [
        [value]
        + [
            outcome_cells(outcome(line[value].finished))[column] if value in line else ""
            for line in sweep.lines.values()
        ]
        for value in sweep.values
    ]
    return Table([sweep.key, *sweep.lines], rows, [False] * len(rows))


def sweep_records(section: Section, sweep: Sweep) -> list[Record]:
    return [
        {
            "section": section.title,
            "key": sweep.key,
            "value": given,
            "label": label,
            "seeds": len(line[value].finished),
            **{
                name.removeprefix("final_"): number
                for name, number in outcome(line[value].finished).items()
                if name.startswith("final_")
            },
        }
        for label, line in sweep.lines.items()
        for value, given in sweep.values.items()
        if value in line
    ]
