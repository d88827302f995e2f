"""The report as one HTML page that loads nothing and runs no script."""

import base64
import html
from collections import Counter
from typing import NamedTuple

from .groups import Section
from .runs import FAILED, Run
from .tables import Table, printable, settings_table

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1a1a1a; background: #fff;
  max-width: 1100px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h2 { margin-top: 2em; border-bottom: 1px solid #ccc }
h3 { font-size: 15px; margin: 1.2em 0 .2em }
details { margin-top: .8em }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: .3em .8em; text-align: left; white-space: nowrap }
th { border-bottom: 1px solid #888 }
tr:nth-child(even) { background: #f4f4f4 }
.failed { color: #b3261e }
.note { color: #555; font-size: 13px }
.figures { display: grid; grid-template-columns: 1fr 1fr; gap: 1.5em 3em; margin-top: 1.5em }
@media (max-width: 700px) { .figures { grid-template-columns: 1fr } }
figure { margin: 0 }
img { width: 100%; max-width: 480px; display: block }
</style>"""
_KEY = """<p class="note">Runs that differ only in seed are pooled, once finished. Brackets are
95% intervals: over seeds, or for a single seed, over its episodes. A thin line is a seed that went
on far longer than the rest. Tables:
<a href="summary.csv">summary.csv</a>, <a href="runs.csv">runs.csv</a>,
<a href="curves.csv">curves.csv</a>.</p>"""


class DrawnPlot(NamedTuple):
    caption: str
    pdf: str  # a path from the page, of safe letters only
    svg: bytes


def make_page(
    title: str,
    runs: list[Run],
    sections: list[Section],
    tables: list[list[tuple[str, Table]]],
    drawn: list[list[DrawnPlot]],
    every: Table,
) -> str:
    counts = ", ".join(f"{n} {word}" for word, n in Counter(r.status for r in runs).most_common())
    parts = [_HEAD, _tag("title", title), _tag("h1", title), _tag("p", f"Runs: {counts}."), _KEY]
    if failed := [run for run in runs if run.status == FAILED]:
        items = (_tag("li", f"{run.name}: {' '.join(run.error.split())}") for run in failed)
        parts += [_tag("h2", "Failed runs"), '<ul class="failed">', *items, "</ul>"]
    for section, own_tables, shown in zip(sections, tables, drawn, strict=True):
        parts.append(_tag("h2", section.title))
        for heading, table in own_tables:
            parts += [_tag("h3", heading), _table(table)] if heading else [_table(table)]
        if settings := settings_table(section):
            summary = _tag("summary", "Every setting that differs, defaults included", "note")
            parts += ["<details>", summary, _table(settings), "</details>"]
        if section.notes:
            note = f"These runs also differ in {', '.join(section.notes)}."
            parts.append(_tag("p", note, "note"))
        parts += ['<div class="figures">', *map(_figure, shown), "</div>"]
    return "\n".join([*parts, _tag("h2", "Every run"), _table(every), "</html>\n"])


def _tag(name: str, text: str, style: str = "") -> str:
    opening = f'{name} class="{style}"' if style else name
    return f"<{opening}>{html.escape(printable(text))}</{name}>"


def _table(table: Table) -> str:
    lines = ["<tr>" + "".join(_tag("th", name) for name in table.header) + "</tr>"]
    for row, failed in zip(table.rows, table.failed, strict=True):
        opening = '<tr class="failed">' if failed else "<tr>"
        lines.append(opening + "".join(_tag("td", cell) for cell in row) + "</tr>")
    return '<div class="scroll"><table>\n' + "\n".join(lines) + "\n</table></div>"


def _figure(plot: DrawnPlot) -> str:
    source = "data:image/svg+xml;base64," + base64.b64encode(plot.svg).decode()
    return (
        f'<figure><img alt="{html.escape(plot.caption)}" src="{source}">'
        f'<figcaption class="note"><a href="{plot.pdf}">PDF</a></figcaption></figure>'
    )
