"""The `train/...` metrics: how the exploring episodes went."""

from collections import deque
from typing import Any

import numpy as np

from ...util.console import warn
from .rollout import Rollout


class EpisodeTally:
    def __init__(self, window: int | None, has_success: bool) -> None:
        """Means are over the last `window` episodes; with None, over those since `report`."""
        self._recent: deque[tuple[float, bool]] = deque(maxlen=window)
        self._has_success = has_success
        self._n_new, self._n_dropped = 0, 0

    def add(self, rollout: Rollout) -> None:
        self._recent.extend(rollout.episodes)
        self._n_new += len(rollout.episodes)
        self._n_dropped += int(rollout.void.sum())

    def report(self) -> dict[str, Any]:
        if self._n_dropped:
            warn(f"{self._n_dropped} episodes were dropped: the simulator crashed or gave NaN.")
        means = np.mean(self._recent, 0).tolist() if self._recent else [None, None]
        metrics = {
            "train/return": means[0],
            **({"train/success": means[1]} if self._has_success else {}),
            "train/episodes": self._n_new,
            "train/dropped_episodes": self._n_dropped,
        }
        self._n_new, self._n_dropped = 0, 0
        if self._recent.maxlen is None:
            self._recent.clear()
        return metrics

    def state_dict(self) -> dict[str, Any]:
        return {"recent": list(self._recent)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self._recent.maxlen:
            self._recent.extend(state["recent"])
