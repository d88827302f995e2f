"""The report's tables: as records for CSV files, and as text for people."""

import re
from collections.abc import Iterator
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from ...eval.score import mean_margin
from .curves import Plot
from .groups import Section
from .labels import Group, show_values
from .runs import FAILED, UNFINISHED, Run, count_statuses

Record = dict[str, Any]

_LEADING = 3  # settings before the scores, which further ones would push out of sight
_EDGES = ("low", "high", "min", "max")
_LATEST = ("val_loss", "env_steps", "train_seconds")

_SCORES = [(which, name) for name in ("success", "return") for which in ("base", "final")]


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    failed: list[bool]  # per row

    def text(self) -> str:
        lines = [[printable(cell) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def printable(text: str) -> str:
    """With line breaks, terminal codes and undecodable bytes spelled out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def in_natural_order(text: str) -> list[Any]:
    """Sorts lr=3e-05 before lr=0.001, epochs=3 before epochs=10, and -9.8 before -5."""
    parts = re.split(r"((?:(?<!\w)-)?\d+(?:\.\d+)?(?:e[-+]\d+)?)", text)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]


def summary_records(sections: list[Section]) -> list[Record]:
    return [
        {
            "section": section.title,
            "label": group.label,
            **count_statuses(group.runs),
            **outcome(group.finished or group.runs),
            **_settings(section, group),
        }
        for section in sections
        for group in section.groups
    ]


def run_records(runs: list[Run], sections: list[Section]) -> list[Record]:
    homes = {run.name: (s, group) for s in sections for group in s.groups for run in group.runs}
    return [
        {
            "run": run.name,
            "status": run.status,
            "error": run.error,
            "ended_by": run.result.get("ended_by"),
            "section": (home := homes.get(run.name)) and home[0].title,
            "label": home and home[1].label,
            "seed": run.config.get("seed"),
            **outcome([run]),
            **(_settings(*home) if home else {}),
        }
        for run in runs
    ]


def curve_records(section: Section, plots: list[Plot]) -> Iterator[Record]:
    for plot in plots:
        for curve in plot.curves:
            first, pooled = curve.runs[0], len(curve.runs) > 1
            names = {"section": section.title, "label": curve.group.label, "metric": plot.metric}
            about = {"run": None if pooled else first.name, "status": first.status}
            spread = np.array([*curve.interval, curve.y.min(0), curve.y.max(0)]).T.tolist()
            for x, mean, edges in zip(curve.x, curve.y.mean(0), spread, strict=True):
                band = dict(zip(_EDGES, edges if pooled else [None] * 4, strict=True))
                point = {"axis": plot.axis, "x": x, "mean": mean, **band}
                yield {**names, **about, "seeds": len(curve.runs), **point}


def summary_table(section: Section) -> Table:
    """A row per group, best first, with the settings that its label has."""
    rows, first = [], min(_LEADING, len(section.named))
    for group in section.groups:
        seeds = f"{len(group.finished)} (repeat)" if group.repeat else str(len(group.finished))
        for status in (UNFINISHED, FAILED):
            seeds += f" + {n} {status}" if (n := count_statuses(group.runs)[status]) else ""
        settings = [(key, group.shown.get(key) or "") for key in section.named]
        scores = {"no. of seeds": seeds, **outcome_cells(outcome(group.finished or group.runs))}
        if not group.runs[0].spec.trains:  # it has one score, and nothing before it
            scores = {name.removeprefix("final "): cell for name, cell in scores.items()}
        rows.append(dict([*settings[:first], *scores.items(), *settings[first:]]))
    return make_table(rows, [count_statuses(group.runs)[FAILED] > 0 for group in section.groups])


def settings_table(section: Section) -> Table | None:
    """A row for each setting that differs, typed or not. None if the labels say it all."""
    if not section.unnamed:
        return None
    keys, groups = section.named + section.unnamed, section.groups
    rows = [[key, *(value or "" for value in show_values(groups, key))] for key in keys]
    rows = [row for row in rows if any(row[1:])]
    return Table(["setting", *(group.label for group in groups)], rows, [False] * len(rows))


def runs_table(records: list[Record]) -> Table:
    rows = []
    for record in records:
        names = ("run", "status", "section", "seed")
        cells = {name: "" if record[name] is None else str(record[name]) for name in names}
        cells |= {k: v for k, v in outcome_cells(record).items() if not k.startswith("base")}
        cells["returned base"] = "yes" if record["returned_base"] else ""
        rows.append(
            {**cells, "ended by": str(record["ended_by"] or ""), "label": record["label"] or ""}
        )
    return make_table(rows, [record["status"] == FAILED for record in records])


def make_table(rows: list[dict[str, str]], failed: list[bool]) -> Table:
    header = [name for name in rows[0] if any(row[name] for row in rows)]
    return Table(header, [[row[name] for name in header] for row in rows], failed)


def _settings(section: Section, group: Group) -> Record:
    values = group.shown | group.settings
    return {key: values.get(key) for key in section.named + section.unnamed}


def outcome(runs: list[Run]) -> Record:
    """Means. The 95% intervals are over the seeds, or over the episodes of a single run."""
    record: Record = {"returned_base": sum(run.returned_base for run in runs)}
    for which, name in _SCORES:
        scores = [s for run in runs if (s := run.score(which)) and s.get(name) is not None]
        mean = low = high = None
        if len(scores) == 1:
            mean, (low, high) = scores[0][name], scores[0].get(f"{name}_ci") or (None, None)
        elif scores:
            values = np.array([score[name] for score in scores])
            mean, margin = float(values.mean()), float(mean_margin(values))
            low, high = mean - margin, mean + margin
            if name == "success":
                low, high = max(low, 0.0), min(high, 1.0)
        column = f"{which}_{name}"
        record |= {column: mean, f"{column}_low": low, f"{column}_high": high}
    for column, name in (("last_eval_return", "eval/return"), *((n, n) for n in _LATEST)):
        latest = [value for run in runs if (value := run.latest(name)) is not None]
        record[column] = fmean(latest) if len(latest) > 1 else next(iter(latest), None)
    return record


def outcome_cells(record: Record) -> dict[str, str]:
    def number(column: str, form: str = "") -> str:
        if (value := record[column]) is None:
            return ""
        return format(value, form or (",.0f" if abs(value) >= 100 else ".3g"))

    cells = {}
    for which, name in _SCORES:
        column, form = f"{which}_{name}", ".0%" if name == "success" else ""
        mean, low, high = (number(column + end, form) for end in ("", "_low", "_high"))
        cells[f"{which} {name}"] = f"{mean} [{low}, {high}]" if low and which == "final" else mean
    return {
        **cells,
        "returned base": str(record["returned_base"] or ""),
        "last eval": number("last_eval_return") if record["final_return"] is None else "",
        "val_loss": number("val_loss"),
        "steps": number("env_steps", ",.0f") if record["env_steps"] else "",
        "seconds": number("train_seconds"),
    }
