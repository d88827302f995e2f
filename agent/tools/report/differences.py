"""The comparisons that `eval` made between the checkpoints of a list."""

from ...eval.difference import Estimate, describe_difference, describe_p
from .groups import Section
from .labels import Group
from .runs import Run
from .tables import Record, Table, make_table


def _compared(section: Section) -> list[tuple[Group, Run, Record]]:
    """In the order of the runs."""
    found = [(g, run, run.comparison) for g in section.groups for run in g.runs if run.comparison]
    return sorted(found, key=lambda entry: entry[1].place)


def difference_records(section: Section) -> list[Record]:
    records = []
    for group, run, comparison in _compared(section):
        low, high = comparison["difference_ci"] or (None, None)
        names = ("checkpoint", "against", "paired", "measure", "difference", "p_value")
        about = {"section": section.title, "label": group.label, "run": run.name}
        records.append({**about, **{x: comparison[x] for x in names}, "low": low, "high": high})
    return records


def difference_table(section: Section) -> Table | None:
    compared, rows = _compared(section), []
    seeds = {run.config.get("seed") for _, run, _ in compared}
    for group, run, comparison in compared:
        estimate = Estimate(*(comparison[field] for field in Estimate._fields))
        name = comparison["measure"]
        rows.append(
            {
                **{key: group.shown.get(key) or "" for key in section.named if key != "checkpoint"},
                "seed": str(run.config.get("seed")) if len(seeds) > 1 else "",
                "checkpoint": comparison["checkpoint"],
                "compared with": comparison["against"],
                "difference": f"{name} {describe_difference(estimate, name)}",
                "p": describe_p(estimate.p_value).removeprefix("p ").removeprefix("= "),
                "verdict": estimate.verdict + ("" if comparison["paired"] else " (unpaired)"),
            }
        )
    return make_table(rows, [False] * len(rows)) if rows else None
