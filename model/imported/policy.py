"""An imported model as one of our policies: its chunk, plus a Gaussian correction for PPO.

Shapes: F features, and N knots, which are the steps of a chunk at which a correction is chosen.
"""

import math
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from ...util.errors import UserError
from .. import normal
from ..network.encoder import Observations
from ..network.mlp import build_mlp
from ..network.settings import MLPSettings
from ..policy.base import Decisions, Picks, Policy, Sample
from ..policy.gaussian import MIN_LOG_STD
from ..policy.settings import ImportedSettings
from ..settings import Architecture
from ..spaces import Spaces
from ..transforms import Transforms
from .frozen import Frozen

_START_STD = 0.1


class ImportedPolicy(Policy):
    """a = b + W c, in scaled units, where c ~ N(mean(features, b), std).

    b [Ta, Da] is the frozen model's chunk, c [N, Da] the correction at the knots, and W [Ta, N]
    interpolates. So a long chunk explores smoothly, and in no more dimensions than a short one.
    The mean starts at zero. A `trace` [B, 2, N, Da] is b at the knots and c, and `params`
    [B, 2, N, Da] are the mean and the log standard deviation.
    """

    Settings = ImportedSettings
    settings: ImportedSettings
    interpolation: Tensor  # W
    knots: Tensor  # [N]: their steps in the chunk

    def __init__(self, spaces: Spaces, architecture: Architecture, frozen: Frozen) -> None:
        self.frozen = frozen
        super().__init__(spaces, architecture)

    def build(self) -> None:
        (horizon, action_dim), spacing = self.chunk_shape, self.settings.knot_spacing
        self.noise_shape = self.frozen.noise.shape or self.chunk_shape
        self._knot_shape = (math.ceil((horizon - 1) / spacing) + 1, action_dim)
        self._n_executed = math.ceil((self.act_steps - 1) / spacing) + 1  # knots that have effect
        numbers = torch.arange(self._knot_shape[0])
        self.register_buffer("knots", (numbers * spacing).clamp(max=horizon - 1), persistent=False)
        distance = torch.arange(horizon)[:, None] / spacing - numbers
        self.register_buffer("interpolation", (1 - distance.abs()).clamp(min=0), persistent=False)
        size, network = math.prod(self._knot_shape), self.architecture.network
        assert isinstance(network, MLPSettings)
        self.mean = build_mlp(self.encoder.n_features + size, size, network)
        for parameter in self.mean.last.parameters():
            nn.init.zeros_(parameter)
        self.log_std = nn.Parameter(torch.full(self._knot_shape, math.log(_START_STD)))

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        """`to(device)` takes the frozen model along."""
        super()._apply(fn, recurse)
        self.frozen.to(self.device)
        return self

    @property
    def is_scaled(self) -> bool:
        """False until the policy has been watched in a task, which gives its scaled units."""
        return self.settings.discrete or bool(self.action_scaler.count)

    def add_transforms(self, transforms: list[str]) -> None:
        """Only those of actions, which leave the networks' sizes as they are."""
        self.spaces = replace(self.spaces, transforms=[*self.spaces.transforms, *transforms])
        self.encoder.spaces, self.encoder.transforms = self.spaces, Transforms(self.spaces)

    def begin_finetuning(self) -> None:
        if self.settings.discrete:
            raise UserError(
                f"{self.frozen.name} has discrete actions, and an imported policy is tuned by a "
                "continuous correction. Run collect with it, pretrain on that, and tune the clone."
            )
        super().begin_finetuning()
        if size := self.frozen.noise.size:  # the model's own noise, and then the correction's
            self.noise_shape = (size + math.prod(self._knot_shape),)

    @torch.no_grad()
    def reset_noise(self) -> None:
        self.log_std.clamp_(min=MIN_LOG_STD)
        if self.settings.noise_std is not None:
            self.log_std.fill_(math.log(self.settings.noise_std))

    def original(self, obs: Observations, noise: Tensor) -> Tensor:
        """The frozen model's chunks [B, Ta, Da], in the task's units."""
        size, seen = self.frozen.noise.size, {name: obs[name] for name in self.spaces.obs}
        return self.frozen(seen, noise.flatten(1)[:, :size] if size else None)

    def plan(self, obs: Observations, noise: Tensor) -> Tensor:
        # Untuned, it skips the scaling and so gives the original's actions to the last bit.
        return super().plan(obs, noise) if self.finetuned else self.original(obs, noise)

    def act(self, obs: Observations, noise: Tensor) -> Tensor:
        chunks = self._scaled_original(obs, noise)
        if not self.finetuned:
            return chunks
        params = self._distribution(self.encoder(obs), chunks.index_select(1, self.knots))
        return chunks + self.interpolation @ params[:, 0]

    def _scaled_original(self, obs: Observations, noise: Tensor) -> Tensor:
        """Within the task's bounds, or a correction of an action far outside would do nothing."""
        chunks, low, high = (
            self.original(obs, noise),
            self.spaces.action_low,
            self.spaces.action_high,
        )
        if low is not None:
            bounds = torch.tensor([low, high], dtype=chunks.dtype)
            if not chunks.is_cpu:  # a blocking copy would wait for the model to finish
                bounds = bounds.to(chunks.device, non_blocking=chunks.is_cuda)
            chunks = chunks.clamp(bounds[0], bounds[1])
        return self.to_scaled(chunks, obs)

    def _distribution(self, features: Tensor, at_knots: Tensor) -> Tensor:
        """`params`, for `features` [B, F] and b `at_knots` [B, N, Da]."""
        mean = self.mean(torch.cat([features, at_knots.flatten(1)], 1)).view_as(at_knots)
        return torch.stack([mean, self.log_std.clamp(min=MIN_LOG_STD).expand_as(mean)], 1)

    def _total(self, terms: Tensor) -> Tensor:
        """[B, N, Da] -> [B]: the sum over the knots that move an executed action."""
        return terms[:, : self._n_executed].sum((1, 2))

    def explore(self, obs: Observations, noise: Tensor) -> Sample:
        features, chunks = self.encoder(obs), self._scaled_original(obs, noise)
        at_knots = chunks.index_select(1, self.knots)
        params = self._distribution(features, at_knots)
        mean, log_std = params.unbind(1)
        own_noise = noise.flatten(1)[:, -math.prod(self._knot_shape) :].view_as(mean)
        correction = mean + log_std.exp() * own_noise
        log_prob = self._total(normal.log_prob(correction, mean, log_std))
        action, trace = chunks + self.interpolation @ correction, [at_knots, correction]
        return Sample(action, features, torch.stack(trace, 1), log_prob[:, None], params[:, None])

    def evaluate_actions(self, features: Tensor, trace: Tensor, picks: Picks) -> Decisions:
        """The trace holds b, so no update runs the frozen model."""
        at_knots, correction = trace.index_select(0, picks.row).unbind(1)
        params = self._distribution(features, at_knots)
        log_prob = self._total(normal.log_prob(correction, *params.unbind(1)))
        return Decisions(log_prob, self._total(normal.entropy(params[:, 1])), params)

    def kl(self, old: Tensor, new: Tensor, picks: Picks) -> Tensor:
        return self._total(normal.kl(*old.unbind(1), *new.unbind(1)))


def imported_models(module: nn.Module) -> list[Frozen]:
    """Those inside `module`, which its `modules()` and `parameters()` leave out."""
    return [part.frozen for part in module.modules() if isinstance(part, ImportedPolicy)]
