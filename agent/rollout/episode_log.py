"""The episodes that are under way, recorded so that a resumed run can return to them.

A simulator's state is rarely something that can be saved. Its seed and actions always are, and
playing them again leads any deterministic simulator to the same state.
"""

import zlib
from collections import deque
from typing import Any

import numpy as np
import torch

from ..env.base import Arrays, VectorEnv

_MOST_CHUNKS = 5000  # a longer episode restarts instead


class EpisodeLog:
    def __init__(self, n_envs: int) -> None:
        self._seeds = np.zeros(n_envs, np.int64)
        self._ages = np.zeros(n_envs, np.int64)  # chunks since each episode began
        self._actions: deque[np.ndarray] = deque(maxlen=_MOST_CHUNKS)  # each [E, A, Da]

    @property
    def is_empty(self) -> bool:
        """No episode under way has taken a step."""
        return not self._ages.any()

    def begin(self, ids: np.ndarray, seeds: list[int]) -> None:
        self._seeds[ids], self._ages[ids] = seeds, 0
        for _ in range(len(self._actions) - self._ages.max()):
            self._actions.popleft()

    def add(self, actions: np.ndarray) -> None:
        self._actions.append(actions)
        self._ages += 1

    def state_dict(self, obs: Arrays) -> dict[str, Any]:
        return {
            "seeds": self._seeds.tolist(),
            "ages": self._ages.tolist(),
            "actions": torch.from_numpy(np.array(self._actions)),
            "fingerprints": _fingerprints(obs),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._seeds[:], self._ages[:] = state["seeds"], state["ages"]
        self._actions.clear()
        self._actions.extend(state["actions"].numpy())

    def replay(self, envs: VectorEnv, fingerprints: list[int]) -> tuple[Arrays, np.ndarray]:
        """The observations [E, To, ...] reached, and the environments that diverged."""
        obs = envs.reset(np.arange(len(self._seeds)), self._seeds.tolist())
        diverged = self._ages > len(self._actions)
        for left, actions in zip(range(len(self._actions), 0, -1), self._actions, strict=True):
            if len(ids := np.flatnonzero((self._ages >= left) & ~diverged)):
                chunk = envs.step(ids, actions[ids])
                diverged[ids] = chunk.terminated | chunk.truncated | chunk.invalid()
                for name, array in chunk.obs.items():
                    obs[name][ids] = array
        diverged |= np.not_equal(_fingerprints(obs), fingerprints)
        return obs, np.flatnonzero(diverged)


def _fingerprints(obs: Arrays) -> list[int]:
    rows = zip(*obs.values(), strict=True)
    return [zlib.crc32(b"".join(array.tobytes() for array in row)) for row in rows]
