"""Gymnasium environments stepped in this process: used directly, and inside each worker."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from ...util.console import warn
from ...util.errors import RunError
from .base import MOST_FAILURES, Arrays, Chunk, Options, View
from .config import EnvConfig
from .make import make_env
from .single import Outcome, SingleEnv
from .spaces import to_simulator
from .watchdog import SimulatorTimeout, Watchdog

Maker = Callable[[EnvConfig, EnvSpec], gymnasium.Env[Any, Any]]

_NOTHING = Outcome(0.0, 0, False, False, False, 0.0)


class LocalEnvs:
    """Replaces an environment that hangs, unless `watched` is false: a worker's parent does it."""

    def __init__(
        self,
        cfg: EnvConfig,
        spec: EnvSpec,
        view: View,
        make: Maker = make_env,
        watched: bool = True,
    ) -> None:
        self._cfg, self._spec, self._view, self._make = cfg, spec, view, make
        self._envs: dict[int, SingleEnv] = {}  # an environment is made on its first reset
        self._watchdog = Watchdog(cfg.step_timeout if watched else np.inf)
        self._hangs = 0  # since an episode last ended

    def reset(self, ids: np.ndarray, seeds: list[int], options: Options = None) -> Arrays:
        for index, seed, given in zip(
            ids.tolist(), seeds, options or [None] * len(ids), strict=True
        ):
            while not self._begin(index, seed, given):  # `_discard` raises if it keeps hanging
                pass
        return self._observe([self._envs[index] for index in ids.tolist()])

    def _begin(self, index: int, seed: int, options: dict[str, Any] | None) -> bool:
        if new := index not in self._envs:
            self._envs[index] = SingleEnv(self._make(self._cfg, self._spec), self._cfg, self._view)
        try:
            with self._watchdog.watching(building=new):
                self._envs[index].reset(seed, options)
        except SimulatorTimeout as cause:
            self._discard(index, cause)
        return index in self._envs

    def step(self, ids: np.ndarray, actions: np.ndarray) -> Chunk:
        envs = [self._envs[index] for index in ids.tolist()]
        chunks = to_simulator(actions, envs[0].action_space)
        outcomes, dropped = [_NOTHING] * len(ids), np.zeros(len(ids), bool)
        row = 0
        while row < len(ids):
            try:
                with self._watchdog.watching():  # once for all, since setting an alarm is slow
                    while row < len(ids):
                        outcomes[row] = envs[row].run(chunks[row])
                        self._watchdog.lap()
                        row += 1
            except SimulatorTimeout as cause:
                self._discard(int(ids[row]), cause)
                envs[row].abandon()
                dropped[row], row = True, row + 1
        if self._hangs and any(outcome.ended for outcome in outcomes):
            self._hangs = 0
        chunk = Chunk(self._observe(envs), *map(np.array, zip(*outcomes, strict=True)))
        return chunk._replace(dropped=dropped) if dropped.any() else chunk

    def _discard(self, index: int, cause: SimulatorTimeout) -> None:
        # It was interrupted mid-step, so closing it may fail or hang too.
        with suppress(SimulatorTimeout, Exception), self._watchdog.watching():
            self._envs.pop(index).close()
        self._hangs += 1
        if self._hangs == MOST_FAILURES:
            raise RunError(
                f"{self._cfg.name} hung {MOST_FAILURES} times and finished no episode in "
                f"between. {cause} Fix the task, or raise env.step_timeout if it is only slow."
            )
        warn(f"Restarting a copy of {self._cfg.name}. {cause}")

    def _observe(self, envs: list[SingleEnv]) -> Arrays:
        return {
            name: np.array([[step[name] for step in env.history] for env in envs])
            for name in self._view.keys
        }

    def close(self) -> None:
        for env in self._envs.values():
            env.close()
