"""Gymnasium's planar MuJoCo tasks, stepped by `mujoco.rollout` on threads.

Only the physics runs per environment, outside the GIL; rewards, ends and observations are
then worked out for all at once. Episodes are gymnasium's own, bit for bit.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import mujoco
import numpy as np
from gymnasium.envs.registration import EnvSpec
from mujoco import rollout

from .base import Arrays, Chunk, Options, View
from .config import EnvConfig
from .make import make_env
from .spaces import to_simulator

_PHYSICS = mujoco.mjtState.mjSTATE_FULLPHYSICS  # time, qpos, qvel


class _Rules(NamedTuple):
    control_cost: float
    speed_clip: float = math.inf
    height: tuple[float, float] | None = None  # the healthy range; None if it cannot fall
    tilt: float = math.inf
    state_limit: float = math.inf


_TASKS = {
    "Hopper-v5": _Rules(1e-3, 10, (0.7, math.inf), 0.2, 100),
    "Walker2d-v5": _Rules(1e-3, 10, (0.8, 2.0), 1.0),
    "HalfCheetah-v5": _Rules(0.1),
}


def supports(cfg: EnvConfig, spec: EnvSpec) -> bool:
    """Only the stock tasks: any keyword or wrapper could change what `_TASKS` assumes."""
    stock = str(spec.entry_point).startswith("gymnasium.envs.mujoco.") and spec.id in _TASKS
    ours = cfg.kwargs or cfg.wrappers or cfg.success_key or cfg.obs_map
    return stock and not (ours or spec.kwargs or spec.additional_wrappers)


class LocomotionEnvs:
    def __init__(
        self, cfg: EnvConfig, spec: EnvSpec, view: View, n_envs: int, n_threads: int
    ) -> None:
        self._rules = _TASKS[spec.id]
        self._limit = cfg.max_episode_steps or spec.max_episode_steps or 1000
        env: Any = make_env(cfg, spec).unwrapped  # draws the starting states
        self._env, model = env, env.model
        self._state = np.zeros((n_envs, mujoco.mj_stateSize(model, _PHYSICS)))
        self._warm_start = np.zeros((n_envs, model.nv))
        self._length = np.zeros(n_envs, np.int64)
        self._history = np.zeros((n_envs, view.history, model.nq - 1 + model.nv), np.float32)
        self._engines = [(rollout.Rollout(), mujoco.MjData(model)) for _ in range(n_threads)]
        self._pool = ThreadPoolExecutor(max(1, n_threads - 1))

    def reset(self, ids: np.ndarray, seeds: list[int], options: Options = None) -> Arrays:
        for index, seed, given in zip(ids, seeds, options or [None] * len(ids), strict=True):
            self._history[index] = self._env.reset(seed=seed, options=given)[0]
            mujoco.mj_getState(self._env.model, self._env.data, self._state[index], _PHYSICS)
            self._warm_start[index] = self._env.data.qacc_warmstart
        self._length[ids] = 0
        return {"state": self._history[ids]}

    def step(self, ids: np.ndarray, actions: np.ndarray) -> Chunk:
        rules, (n, n_actions), nq = self._rules, actions.shape[:2], self._env.model.nq
        actions = to_simulator(actions, self._env.action_space)
        states = self._simulate(ids, actions)  # [n, A, 1 + nq + nv]
        qpos, qvel = states[..., 1 : 1 + nq], states[..., 1 + nq :]
        speed = np.diff(qpos[..., 0], prepend=self._state[ids, 1:2]) / self._env.dt
        reward = speed - rules.control_cost * np.square(actions).sum(2)
        fallen = np.zeros((n, n_actions), bool)
        if rules.height is not None:
            healthy = (rules.height[0] < qpos[..., 1]) & (qpos[..., 1] < rules.height[1])
            healthy &= np.abs(qpos[..., 2]) < rules.tilt
            healthy &= np.abs(states[..., 3:]).max(2) < rules.state_limit
            reward, fallen = reward + healthy, ~healthy

        steps = np.where(fallen.any(1), fallen.argmax(1) + 1, n_actions)
        steps = np.minimum(steps, self._limit - self._length[ids])
        rows, last = np.arange(n), steps - 1
        self._state[ids] = states[rows, last]
        self._length[ids] += steps
        seen = np.concatenate([qpos[..., 1:], qvel.clip(-rules.speed_clip, rules.speed_clip)], 2)
        timeline = np.concatenate([self._history[ids], seen], 1, dtype=np.float32)
        window = steps[:, None] + np.arange(self._history.shape[1])
        self._history[ids] = history = timeline[rows[:, None], window]
        total = reward.cumsum(1)[rows, last]
        terminated, truncated = fallen[rows, last], self._length[ids] >= self._limit
        success = np.zeros(n, bool)
        return Chunk({"state": history}, total, steps, terminated, truncated, success, total)

    def _simulate(self, ids: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The physics state [n, A, 1 + nq + nv] after each of the actions [n, A, Da].

        One call per environment, on our own threads: MuJoCo's pool does not hand back the
        solver's warm start, and without that an episode drifts from gymnasium's.
        """
        skip, models = self._env.frame_skip, [self._env.model]
        controls = np.repeat(actions.astype(np.float64), skip, axis=1)[:, None]
        n_substeps = controls.shape[2]
        states = np.empty((len(ids), 1, n_substeps, self._state.shape[1]))
        starts, warm = self._state[ids, None], self._warm_start[ids, None]
        rows = iter(range(len(ids)))  # shared, so a thread that is free takes the next

        def work(engine: Any, data: Any) -> None:
            for row in rows:
                engine.rollout(
                    models,
                    [data],
                    starts[row],
                    controls[row],
                    skip_checks=True,
                    nstep=n_substeps,
                    initial_warmstart=warm[row],
                    state=states[row],
                )
                warm[row] = data.qacc_warmstart

        helpers = [self._pool.submit(work, *engine) for engine in self._engines[1 : len(ids)]]
        work(*self._engines[0])
        for helper in helpers:
            helper.result()
        self._warm_start[ids] = warm[:, 0]
        return states[:, 0, skip - 1 :: skip]

    def close(self) -> None:
        self._pool.shutdown()
        self._env.close()
