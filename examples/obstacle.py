"""A small task of the kind you would write yourself, with a scripted demonstrator.

A point must pass a round obstacle, on either side, to reach a goal. The demonstrator takes
each side half the time, and dawdles, which leaves PPO something to improve.

    python examples/obstacle.py runs/obstacle.npz            # state only
    python examples/obstacle.py runs/pixels.npz --pixels     # a camera, and the state
"""

import argparse
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

GOAL = np.array([0.0, 0.8])
GOAL_RADIUS, OBSTACLE_RADIUS, TOP_SPEED, PIXELS = 0.15, 0.25, 0.1, 32


class Obstacle(gymnasium.Env):
    """The reward is -1 a step, so a faster policy scores higher. The obstacle only deflects."""

    def __init__(self, pixels: bool = False) -> None:
        self.pixels = pixels
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)
        state = spaces.Box(-1, 1, (2,), np.float32)
        camera = spaces.Box(0, 255, (PIXELS, PIXELS, 3), np.uint8)
        self.observation_space = spaces.Dict(image=camera, state=state) if pixels else state
        self.axis = np.linspace(-1, 1, PIXELS)
        self.scenery = np.zeros((PIXELS, PIXELS, 3), np.uint8)
        self.scenery[..., 1] = self.spot(GOAL, GOAL_RADIUS)
        self.scenery[..., 2] = self.spot(np.zeros(2), OBSTACLE_RADIUS)

    def spot(self, centre: np.ndarray, radius: float) -> np.ndarray:
        x, y = np.exp(-(((self.axis - centre[:, None]) / radius) ** 2))
        return 255 * np.outer(y, x)

    def observe(self) -> Any:
        state = self.position.astype(np.float32)
        if not self.pixels:
            return state
        image = self.scenery.copy()
        image[..., 0] = self.spot(self.position, 0.15)
        return {"image": image, "state": state}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.position = np.array([0.0, -0.8]) + self.np_random.uniform(-0.05, 0.05, 2)
        return self.observe(), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict]:
        target = (self.position + TOP_SPEED * action).clip(-1, 1)
        self.position = target * max(1, OBSTACLE_RADIUS / np.hypot(*target))
        arrived = bool(np.hypot(*(self.position - GOAL)) < GOAL_RADIUS)
        return self.observe(), -1.0, arrived, False, {"success": arrived}


gymnasium.register("Obstacle-v0", Obstacle, max_episode_steps=80)
gymnasium.register("ObstaclePixels-v0", Obstacle, max_episode_steps=80, kwargs={"pixels": True})


def record(path: Path, pixels: bool = False, n_episodes: int = 100) -> None:
    env, rng = Obstacle(pixels), np.random.default_rng(0)
    seen, actions, lengths = [], [], []
    for episode in range(n_episodes):
        observation, _ = env.reset(seed=episode)
        corner = np.array([0.5 if episode % 2 else -0.5, 0.0])
        arrived, start = False, len(actions)
        while not arrived:
            heading = (corner if env.position[1] < -0.05 else GOAL) - env.position
            action = (0.45 * heading / np.hypot(*heading) + rng.normal(0, 0.15, 2)).clip(-1, 1)
            seen.append(observation if pixels else {"state": observation})
            actions.append(action)
            observation, _, arrived, _, _ = env.step(action)
        lengths.append(len(actions) - start)
    arrays = {f"obs/{name}": np.array([step[name] for step in seen]) for name in seen[0]}
    rewards = np.full(len(actions), -1.0)
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(path, actions=actions, rewards=rewards, traj_lengths=lengths, **arrays)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Record demonstrations of the obstacle task.")
    parser.add_argument("path", type=Path)
    parser.add_argument("--pixels", action="store_true")
    record(**vars(parser.parse_args()))
