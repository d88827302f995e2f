"""A run's learning curve, as an image."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from .score import Score

Rows = list[dict[str, Any]]

_AXES = {"env_steps": "environment steps", "itr": "epoch"}
_LOSSES = {"train_loss": ("training loss", "tab:gray"), "val_loss": ("held-out loss", "tab:purple")}
_MOST_TRAINING_POINTS = 60  # an iteration's few episodes are too noisy to draw


def plot_curve(rows: Rows, axis: str, path: Path, base: Score | None, returned: int | None) -> None:
    if figure := draw_curve(rows, axis, base, returned):
        figure.savefig(path, dpi=110)


def draw_curve(rows: Rows, axis: str, base: Score | None, returned: int | None) -> Any:
    """A figure, or None if there is nothing to draw.

    `base` is on the same episodes as the rows' evaluations. `returned` is best.pt's iteration.
    """
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, MaxNLocator

    panels = _panels(rows)
    if not panels:
        return None
    figure = Figure(figsize=(max(7, 5.2 * len(panels)), 4.3), layout="constrained")
    entries: dict[str, Any] = {}
    for plot, name in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        if name == "loss":
            _draw_losses(plot, rows, axis)
        else:
            _draw_scores(plot, rows, axis, name, base)
            _mark_events(plot, rows, axis, name, returned)
        plot.set_xlabel(_AXES.get(axis, axis))
        plot.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
        if axis == "env_steps":
            plot.xaxis.set_major_formatter(EngFormatter(sep=""))
        plot.grid(alpha=0.3)
        handles, labels = plot.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    look: Any = {"loc": "outside lower center", "ncols": 3 if len(panels) == 1 else 6}
    figure.legend(list(entries.values()), list(entries), frameon=False, **look)
    return figure


def _columns(rows: Rows, *names: str) -> np.ndarray:
    """[len(names), n], from the n rows that have them all."""
    values = [[row[x] for x in names] for row in rows if None not in map(row.get, names)]
    return np.array(values, float).reshape(-1, len(names)).T


def _panels(rows: Rows) -> list[str]:
    logged = {name for row in rows for name, value in row.items() if value is not None}
    panels = [name for name in ("success", "return") if logged & {f"train/{name}", f"eval/{name}"}]
    if len(panels) == 2 and _return_repeats_success(rows):
        panels.remove("return")
    return [*panels, "loss"] if logged & _LOSSES.keys() else panels


def _return_repeats_success(rows: Rows) -> bool:
    """As under a sparse reward, where the return is success in other units."""
    success, total = np.hstack(
        [_columns(rows, f"{family}/success", f"{family}/return") for family in ("train", "eval")]
    )
    if len(np.unique(success)) < 3:  # a line passes through any two points
        return np.allclose(total, success)
    slope, offset = np.polyfit(success, total, 1)
    return np.allclose(slope * success + offset, total, rtol=0, atol=1e-3 * np.ptp(total) + 1e-9)


def _draw_scores(plot: Any, rows: Rows, axis: str, name: str, base: Score | None) -> None:
    from matplotlib.ticker import PercentFormatter

    x, y = _training_points(rows, axis, name)
    if len(x):
        plot.plot(x, y, c="tab:gray", lw=1, marker=".", ms=3, label="training, with exploration")
    x, y = _columns(rows, axis, f"eval/{name}")
    plot.plot(x, y, c="tab:blue", marker="o", ms=4, label="evaluation")
    x, low, high = _columns(rows, axis, f"eval/{name}_low", f"eval/{name}_high")
    if len(x) > 1:
        plot.fill_between(x, low, high, color="tab:blue", alpha=0.15, lw=0, label="95% interval")
    elif len(x):
        plot.vlines(x, low, high, color="tab:blue", alpha=0.3, lw=4, label="95% interval")
    if base:
        plot.axhline(base[name], c="black", ls="--", lw=1, label="base policy")
    plot.set_ylabel("success rate" if name == "success" else name)
    if name == "success":
        plot.set_ylim(-0.04, 1.04)
        plot.yaxis.set_major_formatter(PercentFormatter(1))


def _training_points(rows: Rows, axis: str, name: str) -> np.ndarray:
    """[2, n]: x and y. Neighbouring iterations are pooled, each weighted by its episodes."""
    weighted = [{**row, "weight": row.get("train/episodes") or 1} for row in rows]
    points = _columns(weighted, axis, f"train/{name}", "weight").T
    if len(points) <= _MOST_TRAINING_POINTS:
        return points.T[:2]
    parts = np.array_split(points, _MOST_TRAINING_POINTS)
    return np.array([np.average(part[:, :2], 0, part[:, 2]) for part in parts]).T


def _mark_events(plot: Any, rows: Rows, axis: str, name: str, returned: int | None) -> None:
    x, y, counts = _columns(rows, axis, f"eval/{name}", "rollbacks")
    if any(fell := [after > before for before, after in pairwise([0, *counts])]):
        look = {"marker": "X", "ms": 9, "c": "tab:red", "mec": "white"}
        plot.plot(x[fell], y[fell], ls="", label="rolled back", **look)
    # The starting policy's row has no iteration.
    x, y = _columns([row for row in rows if row.get("itr", 0) == returned], axis, f"eval/{name}")
    if len(x):
        look = {"marker": "*", "ms": 15, "c": "gold", "mec": "black", "clip_on": False}
        plot.plot(x, y, ls="", label="returned (best.pt)", **look)


def _draw_losses(plot: Any, rows: Rows, axis: str) -> None:
    positive = True
    for name, (label, colour) in _LOSSES.items():
        x, y = _columns(rows, axis, name)
        if len(x):
            plot.plot(x, y, c=colour, marker="o" if len(x) < 30 else None, ms=4, label=label)
        positive = positive and bool((y > 0).all())
    plot.set_ylabel("imitation loss")
    if positive:  # a negative log-likelihood can fall below 0, and is a logarithm already
        plot.set_yscale("log")
        label_log_axis(plot.yaxis)


def label_log_axis(axis: Any) -> None:
    """With plain numbers, at 1, 2 and 5 times each power of ten where there is room for them."""
    from matplotlib.ticker import LogLocator, NullFormatter

    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())
