"""The off-policy update: TD3 (Fujimoto et al. 2018) on n-step returns, with an anchored actor.

Shapes: B rows, F features, S numbers of state, and D numbers in an executed chunk.
"""

import copy
import math
from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean
from typing import cast

import torch
from torch import Tensor

from ...model.network.encoder import ObservationEncoder
from ...model.residual import ResidualPolicy
from ...util.optimizer import AdamW, Moments
from ...util.state import Parts, PlainState
from ..rollout.replay import ReplayBuffer
from .config import ResidualTrainConfig
from .gradients import actor_gradients, critic_gradients, critic_values

_TARGET_RATE = 0.01  # for each update
_ACTOR_EVERY = 2  # critic updates
# Updates whose targets are worked out together, so that a row that is drawn twice is valued once.
_BLOCK = 128
_ROWS_AT_ONCE = 1024  # few enough to stay in the CPU's cache
_SUCCESS_BONUS = 10.0  # in units of a chunk's usual reward
_LARGEST_REWARD = 100.0  # likewise
_REWARD_UNIT = 0.1  # what such a unit is to the critics, whose outputs start near 0


@dataclass
class _RewardScale(PlainState):
    usual: float = 0.0  # a chunk's reward; 0 until it is measured


def _step(optimizer: AdamW, witness: Tensor) -> bool:
    """Step unless `witness` holds NaN or infinity, as it does whenever any gradient does."""
    if finite := math.isfinite(witness.sum().item()):
        optimizer.step_now()
    return finite


class ResidualUpdate:
    """`private` scales the state that only the critics see."""

    def __init__(
        self,
        policy: ResidualPolicy,
        private: ObservationEncoder,
        buffer: ReplayBuffer,
        cfg: ResidualTrainConfig,
        generator: torch.Generator,
    ) -> None:
        self._policy, self._private, self._buffer = policy, private, buffer
        self._cfg, self._generator, self.reward_scale = cfg, generator, _RewardScale()
        self._target = copy.deepcopy(policy.critics).requires_grad_(False)
        self._actor_optimizer = AdamW(policy.correction.parameters(), cfg.actor_lr, 0.0)
        self._critic_optimizer = AdamW(policy.critics.parameters(), cfg.critic_lr, 0.0)

    def stateful_parts(self) -> Parts:
        return {
            "reward_scale": self.reward_scale,
            "target_critics": self._target,
            "actor_optimizer": Moments(self._actor_optimizer),
            "critic_optimizer": Moments(self._critic_optimizer),
        }

    def fit_scales(self) -> None:
        """From the buffer. The base's own scales fit its demonstrations, which it soon leaves."""
        buffer, known = self._buffer, self._buffer.drawable()
        sizes = buffer.column("reward")[:, 0].abs()
        paid = sizes[sizes > 0]
        usual = sizes.clamp(max=_LARGEST_REWARD * paid.median()) if len(paid) else sizes
        self.reward_scale.usual = usual.square().mean().sqrt().item() or 1.0
        if len(known):
            self._policy.scaler.observe(buffer.column("features")[known])
        if len(known) and self._private.state_keys:
            self._private.scaler.observe(buffer.column("private")[known, -1])

    @torch.no_grad()
    def run(self, n_updates: int, with_actor: bool) -> dict[str, float]:
        drawable, logged = self._buffer.drawable(), defaultdict(list)
        if not len(drawable):
            return {}
        n_blocks = math.ceil(n_updates / _BLOCK)
        for block in range(n_blocks):
            count = (n_updates + block) // n_blocks
            shape, device = (count * self._cfg.batch_size,), drawable.device
            lots = torch.randint(len(drawable), shape, generator=self._generator, device=device)
            for name, value in self._run_block(drawable[lots], with_actor).items():
                logged[name].append(value)
        skipped = sum(logged.pop("skipped_steps"))
        return {**{name: fmean(each) for name, each in logged.items()}, "skipped_steps": skipped}

    def targets(self, rows: Tensor) -> Tensor:
        """[B]: n chunks of scaled reward, plus the lower target critic's value of what follows."""
        cfg, policy, values, slow = self._cfg, self._policy, [], self._target.layers()
        _, later, reward, discount = self._buffer.follow(rows, cfg.return_steps, cfg.gamma)
        distinct, places = later.unique(return_inverse=True)
        for part in distinct.split(_ROWS_AT_ONCE):
            (features, state), proposal = self._states(part), self._take("proposal", part)
            action = proposal.addcmul(policy.bound, policy.direction(features, proposal))
            values.append(critic_values(slow, torch.cat([state, action], 1)).amin(0))
        paid, successes = reward.unbind(1)
        limit = _LARGEST_REWARD * cfg.return_steps
        scaled = (paid / self.reward_scale.usual).clamp(-limit, limit) + _SUCCESS_BONUS * successes
        return _REWARD_UNIT * scaled + discount * torch.cat(values)[places]

    def _run_block(self, rows: Tensor, with_actor: bool) -> dict[str, float]:
        """One update for each `batch_size` of the `rows` [B]."""
        policy, size, skipped = self._policy, self._cfg.batch_size, 0
        critics, errors, direction = policy.critics.layers(), [], None
        first_weight = next(policy.correction.parameters())  # the last that a gradient reaches
        # The correction follows each critic in turn, at half the cost of following their mean.
        singly = [[(w[i, None], b[i, None]) for w, b in critics] for i in range(2)]
        batches = zip(rows.split(size), self.targets(rows).split(size), strict=True)
        for count, (batch, target) in enumerate(batches):
            features, state = self._states(batch)
            inputs = torch.cat([state, self._take("action", batch)], 1)
            errors.append(critic_gradients(critics, inputs, target))
            skipped += not _step(self._critic_optimizer, errors[-1])
            if with_actor and count % _ACTOR_EVERY == 0:
                seen = features, state, self._take("proposal", batch)
                critic = singly[count // _ACTOR_EVERY % 2]
                direction = actor_gradients(policy, critic, *seen, self._cfg.anchor)
                skipped += not _step(self._actor_optimizer, cast(Tensor, first_weight.grad))
        for slow, fast in zip(self._target.parameters(), policy.critics.parameters(), strict=True):
            slow.lerp_(fast, 1 - (1 - _TARGET_RATE) ** len(errors))
        metrics = {"value_loss": torch.cat(errors, 1).square().mean().item()}
        if direction is not None:
            metrics["residual_size"] = direction.square().mean().sqrt().item()
        return {**metrics, "skipped_steps": skipped}

    def _take(self, name: str, rows: Tensor) -> Tensor:
        return self._buffer.column(name).index_select(0, rows)

    def _states(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The scaled features [B, F], and those followed by the critics' own state [B, S]."""
        features = self._policy.scaler(self._take("features", rows))
        if not self._private.state_keys:
            return features, features
        private = self._private.scaler(self._take("private", rows)).flatten(1)
        return features, torch.cat([features, private], 1)
