"""A plot as a figure one column of a paper wide."""

import io
import textwrap
import warnings
from collections.abc import Callable
from itertools import cycle
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from ...eval.curve import label_log_axis
from .curves import METRICS, Curve, Plot
from .groups import Section
from .robustness import MEASURES, Sweep
from .runs import FAILED, FINISHED, UNFINISHED
from .tables import in_natural_order, outcome, printable

Colours = dict[str, str]  # by label

# Okabe and Ito's, which colour-blind readers can tell apart, with a darker yellow.
_PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C7B00")
_OTHERS = "#C4C4C4"
_MARKERS = "os^D"  # for a sweep with more lines than there are colours
_FEW_POINTS = 12  # up to this many are marked, so that a line is not taken for data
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
    tops = ([group.label for group in section.groups[: len(_PALETTE)]] for section in sections)
    best = [sorted(labels, key=in_natural_order) for labels in tops]
    every = list(dict.fromkeys(label for labels in best for label in labels))
    orders = [every if len(every) <= len(_PALETTE) else labels for labels in best]
    return [
        {label: colour for label, colour in zip(order, _PALETTE, strict=False) if label in labels}
        for order, labels in zip(orders, best, strict=True)
    ]


def draw(plot: Plot, title: str, colours: Colours) -> tuple[bytes, bytes]:
    """The figure as PDF and as SVG."""

    def paint(axes: Axes) -> None:
        for curve in reversed(plot.curves):  # the best on top
            _draw_curve(axes, curve, colours.get(curve.group.label, _OTHERS))
        _fit_axes(axes, plot)
        _add_legend(axes, _legend_entries(plot, colours))

    return _render(paint, title, plot.axis_label, METRICS[plot.metric])


def draw_sweep(sweep: Sweep, measure: str, title: str) -> tuple[bytes, bytes]:
    """Each policy's score against the swept value, with 95% intervals, as PDF and as SVG."""
    numeric = all(type(value) in (int, float) for value in sweep.values.values())
    places = sweep.values if numeric else {text: x for x, text in enumerate(sweep.values)}
    # Lines are set a little apart, or their intervals would hide each other.
    gap = min(0.012, 0.05 / len(sweep.lines)) * (max(places.values()) - min(places.values()))

    def paint(axes: Axes) -> None:
        entries = []
        for index, ((label, line), colour) in enumerate(zip(sweep.lines.items(), cycle(_PALETTE))):
            values = [value for value in sweep.values if value in line]
            x = [places[value] + gap * (index - (len(sweep.lines) - 1) / 2) for value in values]
            mean, low, high = (
                [outcome(line[value].finished)[f"final_{measure}{end}"] for value in values]
                for end in ("", "_low", "_high")
            )
            marker = _MARKERS[index // len(_PALETTE) % len(_MARKERS)]
            look: Any = {"marker": marker, "ms": 3, "lw": 1.2, "ls": "-" if numeric else ""}
            entries.append((axes.plot(x, mean, color=colour, **look)[0], label))
            axes.vlines(x, low, high, color=colour, linewidth=0.9)
        if not numeric:
            names = [textwrap.fill(printable(text), 12, max_lines=2) for text in places]
            axes.set_xticks(range(len(names)), names)
        if measure == "success":
            _show_percent(axes)
        bar = Line2D([], [], color="#555555", ls="", marker="|", ms=8)
        _add_legend(axes, [*entries, (bar, "95% interval")])

    return _render(paint, title, printable(sweep.key), MEASURES[measure])


def _render(paint: Callable[[Axes], None], title: str, x: str, y: str) -> tuple[bytes, bytes]:
    # Warnings would be of letters that the font lacks.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        figure = Figure(figsize=(2.8, 1.9))  # of the axes; labels and the legend lie outside
        paint(figure.add_axes((0, 0, 1, 1), title=title, xlabel=x, ylabel=y))
        pdf, svg = io.BytesIO(), io.BytesIO()
        box = figure.get_tightbbox().padded(0.04)
        figure.savefig(pdf, format="pdf", bbox_inches=box, metadata={"CreationDate": None})
        figure.savefig(svg, format="svg", bbox_inches=box, metadata={"Date": None})
    return pdf.getvalue(), svg.getvalue()


def _draw_curve(axes: Axes, curve: Curve, colour: str) -> None:
    status, mean = curve.runs[0].status, curve.y.mean(0)
    look = {"markevery": [-1], **_LOOKS[status]}
    if status == FINISHED and len(curve.x) <= (_FEW_POINTS if len(curve.runs) == 1 else 1):
        look |= {"marker": "o", "markersize": 2.5, "markevery": None}
    axes.plot(curve.x, mean, color=colour, **look)
    if colour == _OTHERS:
        return
    if len(curve.runs) > 1:
        axes.fill_between(curve.x, *curve.band[1], color=colour, alpha=0.17, linewidth=0)
    for seed in curve.longer:
        axes.plot(*seed, color=colour, linewidth=0.5, alpha=0.6)


def _fit_axes(axes: Axes, plot: Plot) -> None:
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=plot.axis == "itr"))
    if plot.axis == "env_steps":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if plot.metric.endswith("success"):
        _show_percent(axes)
    if plot.metric.endswith("loss") and all((curve.y > 0).all() for curve in plot.curves):
        axes.set_yscale("log")
        label_log_axis(axes.yaxis)


def _show_percent(axes: Axes) -> None:
    axes.set_ylim(-0.02, 1.02)
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _legend_entries(plot: Plot, colours: Colours) -> list[tuple[Any, str]]:
    # A group's pooled curve comes first.
    bands = {c.group.label: c.band[0] if len(c.runs) > 1 else "" for c in reversed(plot.curves)}
    named = {label: bands[label] for label in colours if label in bands}
    shared = next(iter(named.values())) if len(set(named.values())) == 1 else ""
    entries: list[tuple[Any, str]] = [
        (Line2D([], [], color=colours[label]), label if band == shared else f"{label} ({band})")
        for label, band in named.items()
    ]
    if others := len(bands) - len(named):
        entries.append((Line2D([], [], color=_OTHERS), f"{others} more, with lower scores"))
    if shared:
        entries.append((Patch(color="#555555", alpha=0.17, linewidth=0), shared))
    for status in (UNFINISHED, FAILED):
        if any(curve.runs[0].status == status for curve in plot.curves):
            entries.append((Line2D([], [], color="#555555", **_LOOKS[status]), f"{status} run"))
    return entries


def _add_legend(axes: Axes, entries: list[tuple[Any, str]]) -> None:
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
        text.set_text(textwrap.fill(printable(label), 52, max_lines=6))
