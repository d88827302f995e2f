"""`eval`'s comparisons of each later checkpoint with the first: as records, and in words."""

from collections.abc import Sequence
from typing import Any

from ..eval.difference import (
    Estimate,
    compare_returns,
    compare_successes,
    describe_difference,
    describe_p,
)
from ..eval.outcomes import Outcomes

Record = dict[str, Any]


def compare_with_first(names: list[str], played: Sequence[Outcomes], paired: bool) -> list[Record]:
    """result.json's `comparisons`. Where they are of success, each has the return's inside it."""
    first, records = played[0], []
    for name, later in zip(names[1:], played[1:], strict=True):
        returns = compare_returns(later.returns, first.returns, paired)._asdict()
        if first.successes is None:
            outcome = {"measure": "return", **returns}
        else:
            success = compare_successes(later.successes, first.successes, paired)._asdict()
            outcome = {"measure": "success", **success, "return": returns}
        records.append({"checkpoint": name, "against": names[0], "paired": paired, **outcome})
    return records


def describe_comparison(record: Record) -> str:
    how = "paired by episode"
    if not record["paired"]:
        how = "unpaired, since this task's episodes cannot be seeded"
    lines = [f"{record['checkpoint']} minus {record['against']} ({how}; 95% intervals):"]
    for name, part in ((record["measure"], record), ("return", record.get("return"))):
        if part:
            estimate = Estimate(*(part[field] for field in Estimate._fields))
            figures = f"{describe_difference(estimate, name)}, {describe_p(estimate.p_value)}"
            lines.append(f"  {name} {figures}: {estimate.verdict}")
    return "\n".join(lines)
