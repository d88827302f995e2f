"""Gymnasium environments stepped in this process: the general path, and each worker's share."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from ..config.env import EnvConfig
from .base import Arrays, Chunk, View
from .make import make_env
from .single import SingleEnv
from .spaces import to_simulator

Maker = Callable[[EnvConfig, EnvSpec], gymnasium.Env[Any, Any]]


class LocalEnvs:
    def __init__(self, cfg: EnvConfig, spec: EnvSpec, view: View, make: Maker = make_env) -> None:
        self._cfg, self._spec, self._view, self._make = cfg, spec, view, make
        self._envs: dict[int, SingleEnv] = {}  # an environment is made on its first reset

    def reset(self, ids: np.ndarray, seeds: list[int]) -> Arrays:
        for index, seed in zip(ids.tolist(), seeds, strict=True):
            if index not in self._envs:
                self._envs[index] = SingleEnv(
                    self._make(self._cfg, self._spec), self._cfg, self._view
                )
            self._envs[index].reset(seed)
        return self._observe([self._envs[index] for index in ids.tolist()])

    def step(self, ids: np.ndarray, actions: np.ndarray) -> Chunk:
        envs = [self._envs[index] for index in ids.tolist()]
        chunks = to_simulator(actions, envs[0].action_space)
        outcomes = [env.run(chunk) for env, chunk in zip(envs, chunks, strict=True)]
        return Chunk(self._observe(envs), *map(np.array, zip(*outcomes, strict=True)))

    def _observe(self, envs: list[SingleEnv]) -> Arrays:
        return {
            name: np.array([[step[name] for step in env.history] for env in envs])
            for name in self._view.keys
        }

    def close(self) -> None:
        for env in self._envs.values():
            env.close()
