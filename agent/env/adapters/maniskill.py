"""ManiSkill 3's tasks: tensors, on the GPU or, for one copy, on the CPU."""

from typing import Any

import gymnasium
import torch
from gymnasium.vector import AutoresetMode, VectorEnv

from ....util.errors import UserError, suggest
from ....util.imports import import_extra


class ManiSkill(VectorEnv[Any, Any, Any]):
    """Success does not end an episode: under a dense reward, that would pay for avoiding it."""

    def __init__(self, num_envs: int, task: str = "", **kwargs: Any) -> None:
        import_extra("mani_skill.envs", "maniskill")
        from mani_skill.utils.registration import REGISTERED_ENVS
        from mani_skill.vector.wrappers.gymnasium import ManiSkillVectorEnv

        if (name := task.rpartition(":")[2]) not in REGISTERED_ENVS and ":" not in task:
            hint = suggest(task, REGISTERED_ENVS) if task else "For example: PickCube-v1"
            raise UserError(f"env.kwargs.task={task} is not one of ManiSkill's tasks. {hint}")
        if num_envs > 1 and torch.cuda.is_available() and (index := torch.cuda.current_device()):
            kwargs = {"sim_backend": f"gpu:{index}", "render_backend": f"gpu:{index}", **kwargs}
        try:
            env = gymnasium.make(task, num_envs=num_envs, **kwargs)
        except RuntimeError as error:
            raise UserError(
                f"ManiSkill cannot make {task} ({error}). Several copies need a CUDA GPU: without "
                "one, set env.n_envs=1. Even one needs a Vulkan driver: see docs/batched.md."
            ) from error
        envs = self._envs = ManiSkillVectorEnv(env, auto_reset=False)
        self.num_envs = num_envs
        self.max_episode_steps = kwargs.get("max_episode_steps")
        self.max_episode_steps = self.max_episode_steps or REGISTERED_ENVS[name].max_episode_steps
        self.single_observation_space = envs.single_observation_space
        self.single_action_space = envs.single_action_space
        self.observation_space, self.action_space = envs.observation_space, envs.action_space
        self.metadata = {
            "autoreset_mode": AutoresetMode.DISABLED,
            "steps_past_end": True,
            "render_fps": getattr(envs.base_env, "control_freq", 20),
        }

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        options = dict(options or {})
        if (mask := options.pop("reset_mask", None)) is not None:
            options["env_idx"] = mask.nonzero()[:, 0]
        if seed is not None:  # later resets draw from torch's global generators
            torch.manual_seed(seed + 1)
        return self._envs.reset(seed=seed, options=options)

    def step(self, actions: torch.Tensor) -> Any:
        obs, reward, terminated, truncated, info = self._envs.step(actions)
        if "success" in info:
            terminated = info.get("fail", torch.zeros_like(terminated))
        return obs, reward, terminated, truncated, info

    def render(self) -> Any:
        return self._envs.render()

    def close_extras(self, **_: Any) -> None:
        self._envs.close()
