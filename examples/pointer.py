"""A task, and a plain torch policy for it that knows nothing of policytune.

A pointer on a table 512 mm wide must go to a goal and stay. An action is the position to move
to. The demonstrator's camera is askew, so it misses most goals that are far from the middle, and
so does every clone of it.

    python examples/pointer.py runs/pointer.pt   # clone the demonstrator, and save the weights
"""

import argparse
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

WIDTH, GOAL_RADIUS, PIXELS = 512, 20, 32


class Pointer(gymnasium.Env):
    """Each step on the goal pays 1, and success is to be there at the last of `n_steps`.

    `camera` adds an image of the pointer and the goal.
    """

    def __init__(self, speed: float = 24, n_steps: int = 24, camera: bool = False) -> None:
        self.speed, self.n_steps, self.camera = speed, n_steps, camera
        self.action_space = place = spaces.Box(0, WIDTH, (2,), np.float32)
        image = spaces.Box(0, 255, (PIXELS, PIXELS, 3), np.uint8)
        pixels = {"pixels": image} if camera else {}
        self.observation_space = spaces.Dict(agent_pos=place, environment_state=place, **pixels)

    def observe(self) -> dict[str, np.ndarray]:
        pixels = {"pixels": self.draw()} if self.camera else {}
        return {"agent_pos": self.position.copy(), "environment_state": self.goal.copy(), **pixels}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.position, self.goal = np.float32(self.np_random.uniform(100, WIDTH - 100, (2, 2)))
        self.steps = 0
        return self.observe(), {"is_success": False}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict]:
        self.position += np.clip(0.5 * (action - self.position), -self.speed, self.speed)
        self.steps += 1
        on_goal = bool(np.hypot(*(self.position - self.goal)) < GOAL_RADIUS)
        over = self.steps == self.n_steps
        return self.observe(), float(on_goal), False, over, {"is_success": on_goal and over}

    def draw(self) -> np.ndarray:
        image, axis = np.zeros((PIXELS, PIXELS, 3), np.uint8), np.linspace(0, WIDTH, PIXELS)
        for channel, centre in enumerate((self.position, self.goal)):
            x, y = np.exp(-(((axis - centre[:, None]) / 40) ** 2))
            image[..., channel] = 255 * np.outer(y, x)
        return image


gymnasium.register("Pointer-v0", Pointer, max_episode_steps=24)


def demonstrate(env: Pointer, seed: int) -> list[tuple[Any, np.ndarray]]:
    """An episode's observations and actions. It waits at its mark until the time is up."""
    observation, steps = env.reset(seed=seed)[0], []
    mark = env.goal + np.float32([0.2, -0.2]) * (env.goal[::-1] - WIDTH / 2)
    for _ in range(env.n_steps):
        way = mark - env.position
        action = env.position + way * min(1, 2 * env.speed / (np.hypot(*way) + 1e-6))
        steps.append((observation, action))
        observation = env.step(action)[0]
    return steps


class Policy(nn.Module):
    """It normalises its own input, and predicts four moves from where the pointer is."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(4))
        self.register_buffer("std", torch.ones(4))
        self.layers = nn.Sequential(
            nn.Linear(4, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 8)
        )

    def forward(self, obs: dict[str, Tensor]) -> Tensor:
        position, goal = obs["agent_pos"][:, -1], obs["environment_state"][:, -1]
        moves = self.layers((torch.cat([position, goal], 1) - self.mean) / self.std)
        return position[:, None] + 100 * moves.view(-1, 4, 2)


def clone(n_batches: int = 1500) -> Policy:
    torch.manual_seed(0)
    episodes = [demonstrate(Pointer(), seed) for seed in range(200)]
    actions = torch.tensor(np.array([[action for _, action in steps] for steps in episodes]))
    chunks = actions.unfold(1, 4, 1).transpose(2, 3).flatten(0, 1)
    seen = [observation for steps in episodes for observation, _ in steps[:-3]]
    obs = {key: torch.tensor(np.array([[each[key]] for each in seen])) for key in seen[0]}
    policy = Policy()
    policy.std, policy.mean = torch.std_mean(torch.cat(list(obs.values()), 2), (0, 1))
    optimizer = torch.optim.Adam(policy.parameters(), 3e-3)
    for rows in torch.randint(len(chunks), (n_batches, 128)):
        optimizer.zero_grad()
        (policy({key: x[rows] for key, x in obs.items()}) - chunks[rows]).abs().mean().backward()
        optimizer.step()
    return policy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Clone the pointer task's demonstrator.")
    parser.add_argument("path", type=Path)
    path = parser.parse_args().path
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(clone().state_dict(), path)
