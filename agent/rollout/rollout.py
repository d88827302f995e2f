"""Experience, as the collector returns it to any method."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ...model.network.encoder import Observations


@dataclass
class Rollout:
    """T transitions in each of E environments. A transition is one executed chunk of A actions.

    Tensors have B = T * E rows, time first. Observations and actions are in the task's units.
    """

    obs: Observations  # [B, To, ...]. Images are here only if the collector was asked for them.
    actions: Tensor  # [B, A, Da], before they were clipped to the task's bounds
    recorded: dict[str, Tensor]  # [B, ...]: from the actor's `plan_and_record`
    reward: np.ndarray  # [T, E], summed over the chunk
    terminated: np.ndarray  # [T, E]
    ended: np.ndarray  # [T, E]: terminated, or stopped by the time limit
    first_success: np.ndarray  # [T, E]: the episode succeeds here, and had not before
    invalid: np.ndarray  # [T, E]: a crash or NaN hid the outcome. They also count as terminated.
    # Where no later row shows what came next: at an episode's end, and at the rollout's.
    final_rows: np.ndarray  # [C]
    final_obs: Observations  # [C, To, ...], images included
    probe_obs: Observations  # [G, To, ...]: a few rows from all over it, images included
    env_steps: int
    episodes: list[tuple[float, bool]]  # each one's reported return (NaN if lost) and success
    # [E]: the environment played on after its last row, so the next rollout does not follow it.
    overran: np.ndarray | None = None

    def next_obs(self) -> Observations:
        """[B, To, ...]: what each transition led to. It means nothing in an invalid row."""
        following = {name: x.roll(-self.reward.shape[1], 0) for name, x in self.obs.items()}
        for name, rows in following.items():
            rows[self.final_rows] = self.final_obs[name]
        return following

    @property
    def megabytes(self) -> float:
        stored = [*self.obs.values(), *self.recorded.values(), *vars(self).values()]
        return sum(getattr(column, "nbytes", 0) for column in stored) / 1e6


def split_obs(obs: Observations, size: int) -> Iterator[Observations]:
    """Micro-batches of at most `size` rows."""
    for arrays in zip(*(array.split(size) for array in obs.values()), strict=True):
        yield dict(zip(obs, arrays, strict=True))
