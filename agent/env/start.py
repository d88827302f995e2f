"""Putting a simulator where a recorded episode began, so that its actions can be replayed."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

# What a dataset knows of an episode's start. Each entry is there only if the file has it:
# "obs" (by dataset key), "state" (MuJoCo's, flat), "model_file" (XML), "infos" (the first
# step's), and "seed" and "options" (the arguments of its reset).
Start = Mapping[str, Any]


def set_start(env: gymnasium.Env[Any, Any], start: Start) -> Any:
    """Reset `env` into that start. Returns its observation, or None if no way is known."""
    from gymnasium.envs.mujoco import MujocoEnv  # late, so that other tasks' workers do without

    seed = start.get("seed")
    observation, _ = env.reset(seed=0 if seed is None else int(seed))
    inner: Any = env.unwrapped
    if hasattr(inner, "set_start"):
        raw = inner.set_start(start)
    elif type(inner).__module__.startswith("gymnasium_robotics.envs.adroit_hand."):
        raw = _adroit(inner, start)
    elif isinstance(inner, MujocoEnv) and hasattr(inner, "_get_obs"):
        raw = _mujoco(inner, start)
    else:
        raw = _classic(inner, start)
    if raw is not None:
        return _through_wrappers(env, raw)
    if seed is not None and start.get("options"):
        return env.reset(seed=int(seed), options=dict(start["options"]))[0]
    return None if seed is None else observation


def lone_state(start: Start, size: int | None = None) -> np.ndarray | None:
    """The first observation of a dataset that has it as one vector, of this size if given."""
    obs = start.get("obs", {})
    state = obs.get("state", next(iter(obs.values())) if len(obs) == 1 else None)
    if state is None or np.ndim(state) != 1 or size not in (None, len(state)):
        return None
    return np.asarray(state, np.float64)


def _recorded(start: Start, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Any] | None:
    """These arrays from the reset's options or the first info, if all are there."""
    known = {**start.get("infos", {}), **(start.get("options") or {}).get("initial_state_dict", {})}
    if any(name not in known or np.shape(known[name]) != shape for name, shape in shapes.items()):
        return None
    return {name: np.asarray(known[name], np.float64) for name in shapes}


def _adroit(env: Any, start: Start) -> Any:
    state = _recorded(start, {name: space.shape for name, space in env._state_space.items()})
    if state is None:
        return None
    env.set_env_state(state)
    return env._get_obs()


def _mujoco(env: Any, start: Start) -> Any:
    nq, nv = env.model.nq, env.model.nv
    layout = getattr(env, "observation_structure", {})
    seen, state = nq - layout.get("skipped_qpos", 0), lone_state(start)
    if recorded := _recorded(start, {"qpos": (nq,), "qvel": (nv,)}):
        env.set_state(recorded["qpos"], recorded["qvel"])
    elif (
        state is not None
        and state.shape == env.observation_space.shape
        and (layout.get("qpos"), layout.get("qvel")) == (seen, nv)
    ):  # what the observation leaves out is the place on a flat floor
        env.set_state(np.r_[env.data.qpos[: nq - seen], state[:seen]], state[seen : seen + nv])
    else:
        return None
    return env._get_obs()


def _classic(env: Any, start: Start) -> Any:
    kind = type(env).__module__.removeprefix("gymnasium.envs.classic_control.")
    size = {"cartpole": 4, "pendulum": 3}.get(kind)
    if size is None or (state := lone_state(start, size)) is None:
        return None
    env.state = (
        np.array([np.arctan2(state[1], state[0]), state[2]]) if kind == "pendulum" else state
    )
    return state.astype(np.float32)


def _through_wrappers(env: Any, observation: Any) -> Any:
    """None if a wrapper changes observations in a way that only its own reset can."""
    if not isinstance(env, gymnasium.Wrapper):
        return observation
    observation = _through_wrappers(env.env, observation)
    if observation is not None and isinstance(env, gymnasium.ObservationWrapper):
        return env.observation(observation)
    return observation if env.observation_space == env.env.observation_space else None
