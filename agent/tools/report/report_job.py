"""The report job: compare a folder of runs."""

import re
from collections import Counter
from itertools import chain
from pathlib import Path
from typing import Any

from ....util.console import say
from ....util.errors import UserError, suggest
from ....util.spreadsheet import write_csv
from ...jobs.tool_configs import ReportConfig
from ...run.job import Job
from . import tables
from .curves import AXES, METRICS, Plot, make_plots
from .differences import difference_records, difference_table
from .groups import Section, make_sections
from .labels import within
from .page import DrawnPlot, make_page
from .robustness import MEASURES, Sweep, covers, find_sweeps, sweep_records, sweep_table
from .runs import FINISHED, count_statuses, find_runs


class ReportJob(Job):
    cfg: ReportConfig

    def __init__(self, cfg: ReportConfig) -> None:
        super().__init__(cfg)
        self.runs = find_runs(Path(str(cfg.runs)).expanduser(), {*METRICS, *AXES})
        if not self.runs:
            raise UserError(
                f"runs={cfg.runs} holds no training or eval run. Give a folder that has their "
                "logdirs in it, at any depth."
            )
        keys = {key for run in self.runs for key in run.config}
        for name in cfg.pool:
            if name == "job" or not any(within(key, [name]) for key in keys):
                raise UserError(f"pool cannot hold {name!r}. {suggest(name, keys - {'job'})}")
        self.sections = make_sections(self.runs, cfg.pool)
        self.sweeps = [find_sweeps(section) for section in self.sections]

    def run(self) -> dict[str, Any]:
        runs, sections, folder = self.runs, self.sections, self.folder.path
        shown = list(map(_tables, sections, self.sweeps))
        self._print(shown)
        self.create_folder()
        plots, records = [make_plots(s) for s in sections], tables.run_records(runs, sections)
        points = chain.from_iterable(map(tables.curve_records, sections, plots))
        write_csv(folder / "summary.csv", tables.summary_records(sections))
        write_csv(folder / "runs.csv", records)
        write_csv(folder / "curves.csv", list(points))
        swept = (
            sweep_records(s, x) for s, own in zip(sections, self.sweeps, strict=True) for x in own
        )
        for name, parts in (
            ("robustness", swept),
            ("comparisons", map(difference_records, sections)),
        ):
            if rows := list(chain.from_iterable(parts)):
                write_csv(folder / f"{name}.csv", rows)
        drawn, every = self._save_figures(plots), tables.runs_table(records)
        page = make_page(str(self.cfg.runs), runs, sections, shown, drawn, every)
        (folder / "report.html").write_text(page, encoding="utf-8")
        result = {"page": str(folder / "report.html"), **count_statuses(runs)}
        self.folder.write_result(result)
        say(f"Wrote {result['page']}, with CSV tables and figures beside it.")
        return result

    def _print(self, shown: list[list[tuple[str, tables.Table]]]) -> None:
        for section, own in zip(self.sections, shown, strict=True):
            say(tables.printable(section.title))
            for heading, table in own:
                if heading:
                    say(tables.printable(f"{heading}:"))
                say(table.text() + "\n")
        for run in self.runs:
            if run.status != FINISHED:
                error = " ".join(run.error.split())
                say(tables.printable(f"{run.status}: {run.name}" + (error and f": {error}")))

    def _save_figures(self, plots: list[list[Plot]]) -> list[list[DrawnPlot]]:
        from .figures import choose_colours, draw, draw_sweep  # matplotlib is slow to import

        (self.folder.path / "figures").mkdir(exist_ok=True)
        drawn: list[list[DrawnPlot]] = []
        taken: Counter[str] = Counter()
        colours = choose_colours(self.sections)
        for index, section in enumerate(self.sections):
            title, stem = tables.printable(section.title), _slug(section.title)[:80]
            taken[stem] += 1
            stem += f"~{taken[stem]}" if taken[stem] > 1 else ""
            drawn.append([])
            for plot in plots[index]:
                name = f"{stem}_{_slug(plot.metric)}_vs_{_slug(plot.axis)}"
                caption = f"{METRICS[plot.metric]} against {plot.axis_label.lower()}"
                drawn[-1].append(self._save(name, caption, *draw(plot, title, colours[index])))
            for sweep in self.sweeps[index]:
                for measure in sweep.measures:
                    name = f"{stem}_{measure}_vs_{_slug(sweep.key)[:80]}"
                    caption = tables.printable(f"{MEASURES[measure]} against {sweep.key}")
                    drawn[-1].append(self._save(name, caption, *draw_sweep(sweep, measure, title)))
        return drawn

    def _save(self, name: str, caption: str, pdf: bytes, svg: bytes) -> DrawnPlot:
        (self.folder.path / f"figures/{name}.pdf").write_bytes(pdf)
        (self.folder.path / f"figures/{name}.svg").write_bytes(svg)
        return DrawnPlot(caption, f"figures/{name}.pdf", svg)


def _tables(section: Section, sweeps: list[Sweep]) -> list[tuple[str, tables.Table]]:
    """What the console and the page show of a section, each table with its heading."""
    shown = [] if covers(sweeps, section) else [("", tables.summary_table(section))]
    for sweep in sweeps:
        shown.append((f"{MEASURES[sweep.measures[0]]} by {sweep.key}", sweep_table(sweep)))
    if differences := difference_table(section):
        shown.append(("Differences between checkpoints", differences))
    return shown


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
