"""Isaac Lab's tasks: tensors, in a `gymnasium.Env` that is batched and resets its own copies."""

import atexit
import functools
import importlib
import inspect
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from ....util.errors import UserError, first_line


def launch(
    num_envs: int,
    task: str = "",
    max_episode_steps: int | None = None,
    enable_cameras: bool = False,
    render_mode: str | None = None,
) -> "IsaacLab":
    if render_mode:
        raise UserError("Isaac Lab allows no second simulation to film in.")
    if not task:
        raise UserError("Name one of Isaac Lab's tasks, as in env.kwargs.task=Isaac-Cartpole-v0.")
    device = f"cuda:{torch.cuda.current_device()}" if torch.cuda.is_available() else "cpu"
    _start_app(device, enable_cameras)
    utils = importlib.import_module("isaaclab_tasks.utils")  # only once the app runs
    if module := task.rpartition(":")[0]:
        importlib.import_module(module)
    cfg = utils.parse_env_cfg(task, device=device, num_envs=num_envs)
    if max_episode_steps:  # it rounds up to whole steps
        cfg.episode_length_s = (max_episode_steps - 0.5) * cfg.sim.dt * cfg.decimation
    if hasattr(cfg, "compute_final_obs"):  # older versions cannot give final observations
        cfg.compute_final_obs = True
    return IsaacLab(gymnasium.make(task, cfg=cfg, disable_env_checker=True))


@functools.cache
def _start_app(device: str, enable_cameras: bool) -> None:
    try:
        launcher = importlib.import_module("isaaclab.app").AppLauncher
    except ImportError as error:
        raise UserError(
            f"This needs Isaac Lab ({first_line(error)}). Install policytune into its Python."
        ) from error
    atexit.register(launcher(headless=True, device=device, enable_cameras=enable_cameras).app.close)


class IsaacLab(VectorEnv[Any, Any, Any]):
    """The `policy` group's terms keep their own names, as in Isaac Lab's datasets."""

    def __init__(self, env: Any) -> None:
        self._env = env = env.unwrapped  # gymnasium's wrappers know nothing of batches
        self.num_envs, self.max_episode_steps = (
            env.num_envs,
            getattr(env, "max_episode_length", None),
        )
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        # The spaces that it states say float32 of images too.
        self.single_observation_space = _space_of(self.reset()[0])
        self.single_action_space = env.single_action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if options and (mask := options.get("reset_mask")) is not None:
            if "env_ids" not in inspect.signature(self._env.reset).parameters:
                raise ValueError("only a manager-based task can reset single copies")
            return _named(self._env.reset(env_ids=mask.nonzero()[:, 0])[0]), {}
        return _named(self._env.reset(seed=seed, options=options)[0]), {}

    def step(self, actions: torch.Tensor) -> Any:
        obs, reward, terminated, truncated, extras = self._env.step(actions)
        info = {
            **extras,
            **({"final_obs": _named(extras["final_obs"])} if "final_obs" in extras else {}),
        }
        if terms := getattr(self._env, "termination_manager", None):
            ended = terminated | truncated  # some versions keep a term true into the next episode
            info |= {name: terms.get_term(name) & ended for name in terms.active_terms}
        return _named(obs), reward, terminated, truncated, info

    def close_extras(self, **_: Any) -> None:
        self._env.close()


def _named(groups: Any) -> Any:
    if not isinstance(groups, Mapping) or "policy" not in groups:
        return groups
    others = dict(groups)
    own = others.pop("policy")
    if not isinstance(own, Mapping):
        own = {"image" if own.dtype == torch.uint8 else "state": own}
    return {**others, **own}


def _space_of(obs: Any) -> Any:
    if isinstance(obs, Mapping):
        return Dict({name: _space_of(value) for name, value in obs.items()})
    if obs.dtype == torch.uint8:
        return Box(0, 255, tuple(obs.shape[1:]), np.uint8)
    return Box(-np.inf, np.inf, tuple(obs.shape[1:]), np.float32)
