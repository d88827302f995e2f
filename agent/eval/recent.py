"""The scores on the progress line: the latest training episodes, and the last evaluation."""

from collections import deque
from statistics import fmean
from typing import Any

from .score import format_return

_EPISODES = 50  # training scores are pooled over at least this many, once there are as many
_UNITS = {"env_steps": "step", "itr": "epoch"}


class RecentScores:
    """Follows the rows of metrics.jsonl, so a resumed run can catch up by reading that file."""

    def __init__(self, axis: str) -> None:
        self._axis, self._now = axis, 0
        self._training: deque[dict[str, Any]] = deque()
        self._evaluation: dict[str, Any] | None = None

    def add(self, row: dict[str, Any]) -> None:
        self._now = row[self._axis]
        if row.get("eval/return") is not None:
            self._evaluation = row
        if row.get("train/episodes") and row.get("train/return") is not None:
            self._training.append(row)
            while sum(self._counts()[1:]) >= _EPISODES:
                self._training.popleft()

    def _counts(self) -> list[int]:
        return [row["train/episodes"] for row in self._training]

    def training(self) -> str:
        if not (rows := self._training):
            return "training: waiting for the first episodes"
        counts = self._counts()
        means: dict[str, float] = {
            name: fmean([row[name] for row in rows], counts)
            for name in ("train/success", "train/return")
            if name in rows[0]
        }
        return f"training, last {_count(sum(counts), 'episode')}: {_scores(means, 'train')}"

    def evaluation(self) -> str:
        if (row := self._evaluation) is None:
            return "validation: none yet"
        age = self._now - row[self._axis]
        when = f"{_count(age, _UNITS.get(self._axis, 'step'))} ago" if age else "just now"
        return f"validation, {when}: {_scores(row, 'eval')}"


def _scores(row: dict[str, Any], family: str) -> str:
    total, success = row[f"{family}/return"], row.get(f"{family}/success")
    text = f"return {format_return(total)}"
    return text if success is None else f"success {success:.0%}, {text}"


def _count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"
