"""A plot as a figure one column of a paper wide."""

import io
import textwrap
import warnings
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from .curves import AXES, METRICS, Curve, Plot
from .groups import Section
from .runs import FAILED, FINISHED, UNFINISHED
from .tables import printable

Colours = dict[str, str]  # by label

# Okabe and Ito's, which colour-blind readers can tell apart, with a darker yellow.
_PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C7B00")
_OTHERS = "#C4C4C4"
_LOOKS: dict[str, dict[str, Any]] = {
    FINISHED: {"linewidth": 1.4},
    UNFINISHED: {"linewidth": 0.9, "linestyle": "--", "marker": ">", "markersize": 4},
    FAILED: {"linewidth": 0.9, "linestyle": ":", "marker": "x", "markersize": 6},
}
_STYLE: Any = {
    "font.size": 8,
    "legend.fontsize": 7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 9,
    "grid.color": "#E6E6E6",
    "grid.linewidth": 0.6,
    "text.parse_math": False,  # a $ in a label is a dollar
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.hashsalt": "policytune",  # the same runs give the same files
}


def choose_colours(sections: list[Section]) -> list[Colours]:
    """For each section's best groups. A label keeps its colour throughout, if there are enough."""
    best = [sorted(group.label for group in s.groups[: len(_PALETTE)]) for s in sections]
    every = list(dict.fromkeys(label for labels in best for label in labels))
    orders = [every if len(every) <= len(_PALETTE) else labels for labels in best]
    return [
        {label: colour for label, colour in zip(order, _PALETTE, strict=False) if label in labels}
        for order, labels in zip(orders, best, strict=True)
    ]


def draw(plot: Plot, title: str, colours: Colours) -> tuple[bytes, bytes]:
    """The figure as PDF and as SVG."""
    # Warnings would be of letters that the font lacks.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        figure = Figure(figsize=(2.8, 1.9))  # of the axes; labels and the legend lie outside
        axes = figure.add_axes((0, 0, 1, 1), title=title, xlabel=AXES[plot.axis])
        axes.set_ylabel(METRICS[plot.metric])
        for curve in reversed(plot.curves):  # the best on top
            _draw_curve(axes, curve, colours.get(curve.group.label, _OTHERS))
        _fit_axes(axes, plot)
        _add_legend(axes, plot, colours)
        pdf, svg = io.BytesIO(), io.BytesIO()
        box = figure.get_tightbbox().padded(0.04)
        figure.savefig(pdf, format="pdf", bbox_inches=box, metadata={"CreationDate": None})
        figure.savefig(svg, format="svg", bbox_inches=box, metadata={"Date": None})
    return pdf.getvalue(), svg.getvalue()


def _draw_curve(axes: Axes, curve: Curve, colour: str) -> None:
    look = {"marker": "o" if len(curve.x) == 1 else None, **_LOOKS[curve.runs[0].status]}
    axes.plot(curve.x, curve.y.mean(0), color=colour, markevery=[-1], **look)
    if colour == _OTHERS:
        return
    if len(curve.runs) == 2:  # their interval is 13 times their gap, and would fill the figure
        axes.plot(curve.x, curve.y.T, color=colour, linewidth=0.5, alpha=0.7)
    elif len(curve.runs) > 2:
        axes.fill_between(curve.x, *curve.interval, color=colour, alpha=0.15, linewidth=0)
    for tail in curve.tails:
        axes.plot(*tail, color=colour, linewidth=0.5, alpha=0.7)


def _fit_axes(axes: Axes, plot: Plot) -> None:
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=plot.axis == "itr"))
    if plot.axis == "env_steps":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if plot.metric.endswith("success"):
        axes.set_ylim(-0.02, 1.02)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        return
    # To the seeds themselves: a few seeds' band can be so wide that it would flatten them.
    parts = [y for c in plot.curves for y in (c.y.ravel(), *(tail[1] for tail in c.tails))]
    low, high = np.concatenate(parts).min(), np.concatenate(parts).max()
    if high > low:
        axes.set_ylim(low - 0.08 * (high - low), high + 0.08 * (high - low))


def _add_legend(axes: Axes, plot: Plot, colours: Colours) -> None:
    seeds = {c.group.label: len(c.runs) for c in reversed(plot.curves)}
    entries = [
        (Line2D([], [], color=colour), label + (f" ({n} seeds)" if (n := seeds[label]) > 1 else ""))
        for label, colour in colours.items()
        if label in seeds
    ]
    if others := len(seeds) - len(entries):
        entries.append((Line2D([], [], color=_OTHERS), f"{others} more, with lower scores"))
    for status in (UNFINISHED, FAILED):
        if any(curve.runs[0].status == status for curve in plot.curves):
            entries.append((Line2D([], [], color="#555555", **_LOOKS[status]), f"{status} run"))
    handles, labels = zip(*entries, strict=True)
    legend = axes.legend(
        handles,
        ["-"] * len(labels),  # set below, since a label that starts with _ would be hidden
        loc="upper center",
        bbox_to_anchor=(0.45, -0.2),
        ncols=2 if max(map(len, labels)) <= 22 else 1,
        frameon=False,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(textwrap.fill(printable(label), 52, max_lines=4))
