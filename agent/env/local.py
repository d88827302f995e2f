"""Gymnasium environments stepped in this process: the general path, and each worker's share."""

from collections import deque
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from ...util.errors import UserError
from ..config.env import EnvConfig
from .base import Arrays, Chunk, View
from .make import make_env
from .spaces import ObservationReader, to_simulator

# Where a task states no limit, an episode this long is taken to be one that never ends.
_ENDLESS = 100_000


class LocalEnvs:
    def __init__(self, cfg: EnvConfig, spec: EnvSpec, view: View) -> None:
        self._cfg, self._spec, self._view = cfg, spec, view
        self._episodes: dict[int, _Episode] = {}  # an environment is made on its first reset

    def reset(self, ids: np.ndarray, seeds: list[int]) -> Arrays:
        for index, seed in zip(ids.tolist(), seeds, strict=True):
            if index not in self._episodes:
                self._episodes[index] = _Episode(
                    make_env(self._cfg, self._spec), self._cfg, self._view
                )
            self._episodes[index].reset(seed)
        return self._observe([self._episodes[index] for index in ids.tolist()])

    def step(self, ids: np.ndarray, actions: np.ndarray) -> Chunk:
        episodes = [self._episodes[index] for index in ids.tolist()]
        chunks = to_simulator(actions, episodes[0].action_space)
        outcomes = [episode.step(chunk) for episode, chunk in zip(episodes, chunks, strict=True)]
        return Chunk(self._observe(episodes), *map(np.array, zip(*outcomes, strict=True)))

    def _observe(self, episodes: list["_Episode"]) -> Arrays:
        return {
            name: np.array([[step[name] for step in episode.history] for episode in episodes])
            for name in self._view.keys
        }

    def close(self) -> None:
        for episode in self._episodes.values():
            episode.env.close()


class _Episode:
    """One environment, with the history of the episode it is in."""

    def __init__(self, env: gymnasium.Env[Any, Any], cfg: EnvConfig, view: View) -> None:
        self.env, self.action_space = env, env.action_space
        self._cfg, self._view = cfg, view
        self._reader = ObservationReader(env.observation_space)
        self._has_limit = bool(cfg.max_episode_steps or (env.spec and env.spec.max_episode_steps))
        self.history: deque[Arrays] = deque(maxlen=view.history)
        self._length = 0

    def _read(self, observation: Any) -> Arrays:
        return {name: self._reader.read(observation, name) for name in self._view.keys}

    def reset(self, seed: int) -> None:
        self.history.extend([self._read(self.env.reset(seed=seed)[0])] * self._view.history)
        self._length = 0

    def step(self, chunk: np.ndarray) -> tuple[float, int, bool, bool, bool]:
        total, start, success, key = 0.0, self._length, False, self._cfg.success_key
        for action in chunk:
            observation, reward, terminated, truncated, info = self.env.step(action)
            self.history.append(self._read(observation))
            self._length += 1
            total += float(reward)
            success = success or bool(key and info.get(key))
            if terminated or truncated:
                break
        if self._length > _ENDLESS and not self._has_limit:
            raise UserError(
                f"An episode of {self._cfg.name} has run for {_ENDLESS:,} steps and the task has "
                "no time limit. Set env.max_episode_steps."
            )
        return total, self._length - start, bool(terminated), bool(truncated), success
