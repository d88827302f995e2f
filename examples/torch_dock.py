"""A batched task in torch: thousands of pucks, each to be brought to rest on its dock.

    python examples/torch_dock.py runs/dock.npz
    policytune --config-name=pretrain task=gym env._target_=examples.torch_dock.TorchDock \\
        env.success_key=success dataset.path=runs/dock.npz logdir=runs/dock
    policytune --config-name=finetune base_policy_path=runs/dock env.n_envs=4096

It runs on the GPU if there is one, and nothing in `reset` or `step` waits for the host.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor


class TorchDock(VectorEnv):
    """It sees its offset and its speed, pushes in two directions, and pays 1 for each step.

    With `autoreset`, a copy begins its next episode on the step that ends the last. Without, it
    is reset through `reset_mask`, which is quicker with chunks: all copies then plan together.
    """

    max_episode_steps = 40

    def __init__(self, num_envs: int, device: str | None = None, autoreset: bool = False) -> None:
        self.num_envs, self.autoreset = num_envs, autoreset
        self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        mode = AutoresetMode.SAME_STEP if autoreset else AutoresetMode.DISABLED
        self.metadata = {"autoreset_mode": mode, "steps_past_end": True}
        self.single_observation_space = Box(-np.inf, np.inf, (4,), np.float32)
        self.single_action_space = Box(-1, 1, (2,), np.float32)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.generator = torch.Generator(self.device)
        self.offset, self.speed = torch.zeros(2, num_envs, 2, device=self.device)
        self.age = torch.zeros(num_envs, dtype=torch.long, device=self.device)

    def observe(self) -> Tensor:
        return torch.cat([self.offset, self.speed], 1)

    def restart(self, mask: Tensor) -> None:
        start = 2 * torch.rand(self.num_envs, 2, generator=self.generator, device=self.device) - 1
        self.offset = torch.where(mask[:, None], start, self.offset)
        self.speed, self.age = self.speed * ~mask[:, None], self.age * ~mask

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Tensor, dict]:
        if seed is not None:
            self.generator.manual_seed(seed)
        self.restart((options or {}).get("reset_mask", self.age >= 0))
        return self.observe(), {}

    def step(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, dict]:
        self.speed = 0.8 * self.speed + 0.03 * actions
        self.offset, self.age = self.offset + self.speed, self.age + 1
        docked = (self.offset.norm(dim=1) < 0.1) & (self.speed.norm(dim=1) < 0.05)
        late, info = self.age >= self.max_episode_steps, {"success": docked}
        if self.autoreset:
            info["final_obs"] = self.observe()
            self.restart(docked | late)
        return self.observe(), -torch.ones_like(self.speed[:, 0]), docked, late, info


def record(path: str | Path, n_episodes: int = 100) -> None:
    """Demonstrations by an operator who is slow, and whose aim is off."""
    envs, generator = TorchDock(n_episodes, "cpu"), torch.Generator().manual_seed(0)
    aim = 0.07 * torch.randn(n_episodes, 2, generator=generator)
    obs, steps = envs.reset(seed=0)[0], []
    for _ in range(envs.max_episode_steps):
        shake = 0.2 * torch.randn(n_episodes, 2, generator=generator)
        actions = (0.4 * (aim - obs[:, :2]) + shake).clamp(-1, 1)
        following, _, docked, late, _ = envs.step(actions)
        steps.append((obs, actions, docked | late))
        obs = following
    states, actions, ended = (torch.stack(column, 1).numpy() for column in zip(*steps, strict=True))
    lengths = ended.argmax(1) + 1
    played = np.arange(envs.max_episode_steps) < lengths[:, None]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, states=states[played], actions=actions[played], traj_lengths=lengths)


if __name__ == "__main__":
    record(sys.argv[1])
