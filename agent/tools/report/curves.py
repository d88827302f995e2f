"""Learning curves, with each group's finished seeds pooled."""

from itertools import product
from typing import NamedTuple

import numpy as np

from ...eval.score import mean_margin
from .groups import Section
from .labels import Group
from .runs import FINISHED, Run

METRICS = {
    "eval/success": "Evaluation success rate",
    "eval/return": "Evaluation return",
    "train/success": "Training success rate",
    "train/return": "Training return",
    "eval/kl": "Evaluation KL to the reference",
    "train/kl": "Training KL to the reference",
    "val_loss": "Held-out loss",
    "train_loss": "Training loss",
}
AXES = {"env_steps": "Environment steps", "itr": "Epoch", "train_seconds": "Training time (s)"}

_MOST_POINTS = 200
_SEEDS_FOR_AN_INTERVAL = 5  # with fewer it is far wider than their range, and fills the figure
_MOST_TRAINING_POINTS = 50  # an iteration's few episodes are too noisy to draw


class Curve(NamedTuple):
    group: Group
    runs: list[Run]  # the finished seeds, or one run that is not pooled
    x: np.ndarray
    y: np.ndarray  # [len(runs), len(x)]
    longer: list[np.ndarray]  # each [2, n]: the x and y of a seed that went on far longer

    @property
    def interval(self) -> tuple[np.ndarray, np.ndarray]:
        mean, margin = self.y.mean(0), mean_margin(self.y)
        return mean - margin, mean + margin

    @property
    def band(self) -> tuple[str, tuple[np.ndarray, np.ndarray]]:
        """What is shaded: its name, and its two edges."""
        if len(self.runs) < _SEEDS_FOR_AN_INTERVAL:
            return f"range of {len(self.runs)} seeds", (self.y.min(0), self.y.max(0))
        return f"95% interval, {len(self.runs)} seeds", self.interval


class Plot(NamedTuple):
    metric: str
    axis: str
    axis_label: str
    curves: list[Curve]


def make_plots(section: Section) -> list[Plot]:
    axes = ("itr" if section.stage == "pretraining" else "env_steps", "train_seconds")
    labels = AXES | ({"env_steps": "Response tokens"} if section.stage == "rlhf" else {})
    plots = []
    for metric, axis in product(METRICS, axes):
        if curves := [c for group in section.groups for c in _curves(group, metric, axis)]:
            plots.append(Plot(metric, axis, labels[axis], curves))
    return plots


def _curves(group: Group, metric: str, axis: str) -> list[Curve]:
    logged = [(run, xy) for run in group.runs if (xy := _points(run, metric, axis)).size]
    alone = [Curve(group, [run], xy[0], xy[1:], []) for run, xy in logged if run.status != FINISHED]
    seeds = [(run, xy) for run, xy in logged if run.status == FINISHED]
    if not seeds:
        return alone
    runs, lines = zip(*seeds, strict=True)
    # Only where every seed has data, or the mean would jump as seeds drop out.
    start, end = max(xy[0, 0] for xy in lines), min(xy[0, -1] for xy in lines)
    x = np.unique(np.concatenate([xy[0] for xy in lines]))
    x = x[(start <= x) & (x <= end)] if start <= end else np.array([(start + end) / 2])
    if len(x) > _MOST_POINTS:
        x = np.linspace(start, end, _MOST_POINTS)
    y = np.array([np.interp(x, *xy) for xy in lines])
    longer = [xy for xy in lines if xy[0, -1] > 1.25 * x[-1]]
    return [Curve(group, list(runs), x, y, longer), *alone]


def _points(run: Run, metric: str, axis: str) -> np.ndarray:
    """[2, n]: ascending x, and y. A long log is averaged in equal bins."""
    points = {row[axis]: row[metric] for row in run.rows if axis in row and metric in row}
    xy = np.array(sorted(points.items()), float).reshape(-1, 2)
    family, _, name = metric.partition("/")
    if len(xy) > (most := _MOST_TRAINING_POINTS if family == "train" else _MOST_POINTS):
        xy = np.array([part.mean(0) for part in np.array_split(xy, most)])
    # Not `base`, which is from other episodes than the curve's.
    base = (run.score("base_selection") or {}).get(name) if family == "eval" else None
    if base is not None and 0 not in points:
        xy = np.vstack([[0, base], xy])
    return xy.T
