"""Finding runs, and reading them in whatever state they were left."""

import json
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from ....util.console import warn
from ....util.errors import UserError
from ....util.schema import flatten
from ...eval.score import Score
from ...jobs.table import JOBS
from ...run.config import JobSpec
from ...run.folder import RunFolder

FINISHED, UNFINISHED, FAILED = "finished", "unfinished", "failed"

_CHOSEN_BY = {"policy": "policy.kind", "network": "network.kind", "task": "env.task"}


@dataclass
class Run:
    name: str
    status: str
    config: dict[str, Any]  # flat, by dotted key; empty if the job was refused before it began
    result: dict[str, Any]
    error: str = ""
    rows: list[dict[str, float]] = field(default_factory=list)
    comparison: dict[str, Any] | None = None  # with the first checkpoint of an eval's list
    place: int = 0  # among all the runs found

    @property
    def typed(self) -> dict[str, str] | None:
        """The command line's keys and values. None if they were not noted, or do not tell all."""
        pairs = (str(item).partition("=")[::2] for item in self.config.get("overrides") or [])
        given = {_CHOSEN_BY.get(key, key).lstrip("~"): value for key, value in pairs}
        return given if given.pop("--config-name", None) in JOBS else None

    @property
    def choices(self) -> dict[str, str]:
        """The config groups that were typed, such as `objective` and `experiment`."""
        return {
            key: value
            for key, value in (self.typed or {}).items()
            if "." not in key and key not in self.config and not value.startswith("{")
        }

    @property
    def spec(self) -> JobSpec:
        """A job that this release does not know is shown as RL."""
        return JOBS.get(str(self.config.get("job")), JOBS["ppo"])

    def score(self, which: str) -> Score | None:
        """`base`, `base_selection` or `final`. An eval job's whole result is its final score."""
        whole = which == "final" and not self.spec.trains
        score: Any = self.result if whole else self.result.get(which)
        is_score = isinstance(score, dict) and _is_number(score.get("return"))
        return {"success": None, **score} if is_score else None

    @property
    def returned_base(self) -> bool:
        """No trained policy was shown to be better than the one that it started from."""
        return self.result.get("improved") is False

    def latest(self, name: str) -> float | None:
        return next((row[name] for row in reversed(self.rows) if name in row), None)


def count_statuses(runs: list[Run]) -> dict[str, int]:
    return {s: sum(run.status == s for run in runs) for s in (FINISHED, UNFINISHED, FAILED)}


def find_runs(root: Path, metrics: set[str]) -> list[Run]:
    """Every run at or below `root`. Of each row of its log, only `metrics` are kept."""
    runs = []
    for folder in _folders(root, set()):
        name = root.resolve().name if folder == root else folder.relative_to(root).as_posix()
        try:
            if run := _read_run(folder, name, metrics):
                runs += [_with_wrapper_keys(each) for each in _each_checkpoint(run)]
        except (OSError, UserError) as error:
            warn(f"Left out {str(folder)!r}: {error}")
    return [replace(run, place=place) for place, run in enumerate(runs)]


def _each_checkpoint(run: Run) -> list[Run]:
    """An eval of a list counts as a run of each of its checkpoints."""
    config = {key: value for key, value in run.config.items() if key != "listed"}
    if not (listed := run.config.get("listed")):
        return [replace(run, config=config)]
    shared = {key: x for key, x in config.items() if key.partition(".")[0] not in listed[0]}
    scores, comparisons = run.result.get("scores") or [], run.result.get("comparisons") or []
    return [
        replace(
            run,
            name=f"{run.name}[{index}]",
            config={**shared, **dict(flatten(own)), "checkpoint": path},
            result=score or {},
            comparison=comparison,
        )
        for index, (path, own, score, comparison) in enumerate(
            zip_longest(config["checkpoint"], listed, scores, [None, *comparisons])
        )
    ]


def _with_wrapper_keys(run: Run) -> Run:
    """Give each argument of an eval's wrappers a key, so that a sweep over it has an axis."""
    wrappers = run.config.get("env.wrappers")
    if run.spec.trains or not (wrappers and isinstance(wrappers, list)):
        return run
    config = {key: value for key, value in run.config.items() if key != "env.wrappers"}
    return replace(run, config=config | dict(flatten(dict(enumerate(wrappers)), "env.wrappers.")))


def _folders(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Links are followed, since they are how people gather runs to compare."""
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    yield folder
    _, children, files = next(os.walk(folder), ("", [], []))
    for name in sorted(children, key=lambda name: name.zfill(20) if name.isdigit() else name):
        if not name.startswith(".") and not (name == "wandb" and "config.yaml" in files):
            yield from _folders(folder / name, seen)


def _read_run(folder: Path, name: str, metrics: set[str]) -> Run | None:
    files, config = RunFolder(folder), {}
    if files.config.exists():
        try:
            config = dict(flatten(files.read_config()))
        except UserError:
            if files.metrics.exists() or files.result.exists():  # else another program's config
                raise
    if not (config or files.failure.exists()):
        return None
    result = _read_object(files.result)
    run = Run(name, FINISHED if result else UNFINISHED, config, result)
    if run.spec.stage is None:
        return None
    if not result and files.failure.exists():
        failure = _read_object(files.failure)
        run.status, run.error = FAILED, str(failure.get("error", ""))
        if not config and isinstance(overrides := failure.get("overrides"), list):
            run.error += f" (It was given: {' '.join(map(str, overrides))})"
    if files.metrics.exists():
        with files.metrics.open("rb") as lines:
            rows = (_parse(line) for line in lines)
            run.rows = [{k: row[k] for k in metrics if _is_number(row.get(k))} for row in rows]
    return run


def _read_object(path: Path) -> dict[str, Any]:
    return _parse(path.read_bytes()) if path.exists() else {}


def _parse(text: bytes) -> dict[str, Any]:
    """A JSON object, or {} if a kill or a full disk left it incomplete."""
    try:
        value = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
