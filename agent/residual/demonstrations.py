"""Demonstrations, cut into chunks for the replay buffer."""

from dataclasses import replace

import numpy as np
import torch

from ...model.policy.base import Policy
from ...model.spaces import Spaces
from ...util.errors import UserError
from ..dataset.episodes import Episodes
from ..dataset.load import decode_images, load
from ..dataset.read import open_dataset
from ..dataset.windows import Windows
from .config import ResidualConfig
from .experience import Experience

_BATCH = 256  # observations that the base sees at once


def read_demonstrations(cfg: ResidualConfig, keys: list[str], task: Spaces) -> Episodes:
    """With the observations `keys`, and with rewards as the task would pay them."""
    with open_dataset(cfg.dataset.path, None) as source:
        if source.objection:
            raise UserError(source.objection)
        episodes = load(source, cfg.dataset, keys, task)
        if problem := episodes.spaces(False).mismatch(task):
            raise UserError(f"{cfg.dataset.path} does not fit {cfg.env.name}: {problem}.")
        if cfg.env.reward_from_success and cfg.env.end_on_success:
            rewards = np.zeros(len(episodes.actions))
            rewards[episodes.lengths.cumsum() - 1] = _succeeded(episodes, cfg)
            episodes = replace(episodes, rewards=rewards)
        elif episodes.rewards is None or cfg.env.reward_from_success:
            raise UserError(
                f"{cfg.dataset.path} does not say what {cfg.env.name} pays for each step. "
                "Give demonstrations with the task's rewards, or leave dataset.path out."
            )
        if (n_steps := len(episodes.actions)) > cfg.train.buffer_size // 2:
            raise UserError(
                f"{cfg.dataset.path} has {n_steps:,} steps, over half of the replay buffer. "
                f"Set train.buffer_size={2 * n_steps}, or take fewer with dataset.episodes=N."
            )
        return decode_images(episodes, cfg.dataset.cache_dir)


def _succeeded(episodes: Episodes, cfg: ResidualConfig) -> np.ndarray:
    """[episodes]: whether each ends in a success that ends the task's episodes too."""
    failed = np.zeros(len(episodes.lengths), bool) if episodes.failed is None else episodes.failed
    return ~failed & cfg.env.end_on_success


def add_demonstrations(
    episodes: Episodes, cfg: ResidualConfig, base: Policy, experience: Experience
) -> None:
    """A chunk starts at every step. An episode that does not end in success is bootstrapped."""
    assert episodes.rewards is not None
    windows, size = Windows(episodes, base), base.act_steps
    stops = episodes.lengths.cumsum()
    for stop, length, won in zip(stops, episodes.lengths, _succeeded(episodes, cfg), strict=True):
        for first in range(stop - length, min(stop - length + size, stop)):
            starts, parts = np.arange(first, stop, size), []
            for batch in torch.as_tensor(starts, device=base.device).split(_BATCH):
                obs, chunks = windows[batch]
                parts.append(experience.proposed(obs) | {"action": chunks[:, :size].flatten(1)})
            rows = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
            reward = np.add.reduceat(episodes.rewards[first:stop], starts - first)
            experience.add_episode(rows, reward, bool(won))
