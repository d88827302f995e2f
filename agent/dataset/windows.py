"""Training examples cut from episodes: a history of observations, and the chunk that follows."""

import numpy as np
import torch
from torch import Tensor

from ...model.network.encoder import Observations
from ...model.policy.base import Policy
from .cache import CachedFrames
from .cleaning.kept import Kept
from .episodes import Episodes


class Windows:
    """One example per kept step, gathered on demand.

    An episode's first observation stands in for earlier ones, as it does in a simulator, and
    its last action for later ones.
    """

    def __init__(self, episodes: Episodes, policy: Policy, kept: Kept | None = None) -> None:
        kept = kept or Kept.everything(episodes.lengths)
        device, lengths = policy.device, torch.from_numpy(kept.lengths)
        self._rows = None if kept.rows is None else torch.from_numpy(kept.rows).to(device)
        self.obs = {
            name: values
            if isinstance(values, CachedFrames)
            else torch.from_numpy(values).to(device)
            for name, values in episodes.obs.items()
        }
        self.actions = torch.from_numpy(episodes.actions).to(device)
        self._to_scaled = policy.to_scaled
        numbers = np.arange(len(lengths), dtype=np.int32).repeat(kept.lengths)
        self.episode = torch.from_numpy(numbers).to(device)  # [steps], counting kept episodes
        self._last = (lengths.cumsum(0) - 1).to(device)[:, None]  # [episodes, 1]
        self._first = (lengths.cumsum(0) - lengths).to(device)[:, None]
        self._back = torch.arange(1 - policy.settings.cond_steps, 1, device=device)
        self._ahead = torch.arange(policy.settings.horizon_steps, device=device)

    def __getitem__(self, rows: Tensor) -> tuple[Observations, Tensor]:
        """Raw observations [B, To, ...] and scaled chunks [B, Ta, Da]."""
        episode = self.episode[rows]
        past = torch.maximum(rows[:, None] + self._back, self._first[episode])
        future = torch.minimum(rows[:, None] + self._ahead, self._last[episode])
        if self._rows is not None:
            past, future = self._rows[past], self._rows[future]
        obs = {name: _gather(values, past) for name, values in self.obs.items()}
        return obs, self._to_scaled(self.actions[future], obs)


def _gather(values: Tensor | CachedFrames, rows: Tensor) -> Tensor:
    if isinstance(values, Tensor):
        return values[rows]
    return torch.from_numpy(values[rows.cpu().numpy()]).to(rows.device)
