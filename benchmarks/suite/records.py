"""What is kept of a run: one line of docs/suite/TASK.jsonl."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from .tasks import ROOT, TASKS

FOLDER = ROOT / "docs" / "suite"
CLONE = "clone"
METHODS = [CLONE, "finetune", "residual"]


class Record(NamedTuple):
    task: str
    method: str  # clone, finetune or residual
    version: str  # empty for today's defaults
    seed: int
    score: float  # on episodes that chose nothing
    episodes: int
    steps: int
    seconds: float  # of CPU time, in training and the evaluations that steer it
    curve: list[list[float]]  # steps, seconds and the score on the selection episodes
    notes: dict[str, Any]

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / f"{self.task}.jsonl").open("a") as file:
            file.write(json.dumps(self._asdict(), separators=(",", ":")) + "\n")


def read_records(folder: Path) -> list[Record]:
    lines = (line for path in folder.glob("*.jsonl") for line in path.read_text().splitlines())
    return sorted((Record(**json.loads(line)) for line in lines), key=lambda each: each[:4])


def record_of(logdir: Path, task: str, method: str, version: str, seed: int) -> Record:
    result = json.loads((logdir / "result.json").read_text())
    rows = [json.loads(line) for line in (logdir / "metrics.jsonl").read_text().splitlines()]
    measure, final, curve = TASKS[task].measure, result["final"], []
    notes = {key: result[key] for key in ("auto", "data_return", "rollbacks") if key in result}
    notes["return"] = round(final["return"], 4)
    if method != CLONE:
        notes["base"] = round(result["base"][measure], 4)
        curve = [[0, 0, round(result.get("base_selection", result["base"])[measure], 3)]]
        curve += [
            [row["env_steps"], round(row["train_seconds"]), round(row[f"eval/{measure}"], 3)]
            for row in rows
            if "eval/return" in row
        ]
    sizes = final["episodes"], result.get("env_steps", 0), round(result["train_seconds"])
    return Record(task, method, version, seed, round(final[measure], 4), *sizes, curve, notes)
