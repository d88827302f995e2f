"""Reward scaling by the spread of the discounted return (Engstrom et al. 2020)."""

from typing import Any

import numpy as np


class RunningRewardScaler:
    """Divides by the running standard deviation of the discounted reward sum.

    No mean is subtracted: that would change what ending an episode is worth.
    """

    clip = 10.0

    def __init__(self, n_envs: int, gamma: float) -> None:
        self.gamma = gamma
        self.running_sum = np.zeros(n_envs)
        self.count, self.mean, self.variance = 0, 0.0, 0.0

    def __call__(
        self, rewards: np.ndarray, ended: np.ndarray, envs: slice = slice(None)
    ) -> np.ndarray:
        """Scale the rewards [T, E] of `envs`; `ended` [T, E] marks each episode's last step."""
        sums = np.empty(rewards.shape)
        for t in range(len(rewards)):
            sums[t] = self.gamma * self.running_sum[envs] + rewards[t]
            self.running_sum[envs] = np.where(ended[t], 0.0, sums[t])
        share = sums.size / (self.count + sums.size)
        shift = float(sums.mean()) - self.mean
        self.variance += share * (float(sums.var()) - self.variance + (1 - share) * shift**2)
        self.mean += share * shift
        self.count += sums.size
        return np.clip(rewards / np.sqrt(self.variance + 1e-8), -self.clip, self.clip)

    def state_dict(self) -> dict[str, Any]:
        return {
            "running_sum": self.running_sum.tolist(),
            "moments": [self.count, self.mean, self.variance],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.running_sum = np.array(state["running_sum"])
        self.count, self.mean, self.variance = state["moments"]
