"""The actor's learning rate, steered by how far each update moves the policy.

Two limits apply, and the nearer one steers. One is on the move of the planned actions, measured
against the noise that the task was found to bear. The other keeps the ratio's spread within the
clip range. docs/autotune.md has the experiment behind them.
"""

import math
from dataclasses import dataclass

import torch

from ....model.network.encoder import Observations
from ....model.policy.base import Policy
from ....model.policy.settings import PolicySettings
from ....util.state import PlainState
from ..advantage import Batch
from ..chunk_update import ChunkUpdate
from .settle import bears_high_noise

# Per update, as a share of the exploration noise. A dense task's updates come more often, each
# from fewer episodes.
_MOVE, _DENSE_MOVE = 0.22, 0.12
# Multiples of the nominal learning rate. The start is low: Adam's first steps are its largest.
_START, _LEAST, _MOST = 0.01, 0.001, 10.0
_FASTEST_CHANGE = 3.0  # per update
# With one tuned denoising step the noise falls, and a limit on the KL would tighten with it. So a
# larger move is the only limit, and the learning rate has a ceiling that follows the clip range.
_ONE_STEP_MOVE, _MOST_PER_CLIP_RANGE = 0.3, 150.0


class ActionProbe:
    """Plans from the same observations and noise, before an update and after it."""

    def __init__(self, policy: Policy, obs: Observations, generator: torch.Generator) -> None:
        self._obs = obs
        self._noise = policy.draw_noise(len(next(iter(obs.values()))), generator)
        self._before = self._plan(policy)

    def move(self, policy: Policy) -> float:
        """In scaled units. The median leaves out rows that hop between two modes."""
        return (self._plan(policy) - self._before).square().mean((1, 2)).sqrt().median().item()

    @torch.no_grad()
    def _plan(self, policy: Policy) -> torch.Tensor:
        return policy.act(self._obs, self._noise)[:, : policy.act_steps]


class UpdateGauge:
    """Made before an update, and read after it."""

    def __init__(self, update: ChunkUpdate, obs: Observations, has_goal: bool) -> None:
        self._update, self._has_goal, policy = update, has_goal, update.policy
        self._noise: float = policy.settings.exploration_std or 0.0
        self._probe = ActionProbe(policy, obs, update.generator) if self._noise else None

    def read(self, batch: Batch, logged_kl: float) -> dict[str, float]:
        update = self._update
        move = self._probe.move(update.policy) / self._noise if self._probe else 0.0
        if bears_high_noise(update.policy.settings):
            size = move / _ONE_STEP_MOVE
        else:
            # The logged KL is taken before each step, so it misses most of a lone epoch.
            kl = logged_kl if update.cfg.update_epochs > 1 else update.kl_so_far(batch)
            size = update_size(kl, update.objective.cfg.clip_range, move, self._has_goal)
        return {"update_size": size, **({"action_move": move} if self._probe else {})}


def update_size(kl: float, clip_range: float, move_in_noise: float, has_goal: bool) -> float:
    """1 for an update that just reaches the nearer limit."""
    most_move = _MOVE if has_goal else _DENSE_MOVE
    return max(math.sqrt(2 * max(kl, 0.0)) / clip_range, move_in_noise / most_move)


def highest_scale(policy: PolicySettings, clip_range: float) -> float:
    """The most that the nominal learning rate may be multiplied by."""
    return min(_MOST, _MOST_PER_CLIP_RANGE * clip_range) if bears_high_noise(policy) else _MOST


@dataclass
class LearningRateController(PlainState):
    """For `train.actor_lr=auto`. `scale` multiplies the schedule."""

    scale: float = _START

    def observe(self, size: float, share: float, most: float = _MOST) -> None:
        """`share` is how much of a full step the schedule and the guard had asked for.

        Updates grow as about the root of the learning rate, so that is the size to expect of a
        smaller one: steering back to 1 would undo what they asked. For the same reason each
        correction closes half the gap, which keeps a noisy size from shaking the learning rate.
        """
        if share > 0:
            change = math.sqrt(share) / size if size > 0 else math.inf
            change = 0.0 if math.isnan(size) else change
            change = min(max(change, 1 / _FASTEST_CHANGE), _FASTEST_CHANGE)
            self.scale = min(max(self.scale * change, _LEAST), most)
