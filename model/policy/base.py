"""What every policy is: a chain of K decisions per action, each with an exact likelihood."""

from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from ...util.errors import UserError
from ..actor import Actor
from ..network.build import build_denoiser
from ..network.denoiser import Denoiser
from ..network.encoder import ObservationEncoder, Observations
from ..scaling import Scaler
from ..settings import Architecture
from ..spaces import Spaces
from .settings import PolicySettings


class Sample(NamedTuple):
    """An exploring action, and what PPO needs to evaluate it later."""

    action: Tensor  # [B, Ta, Da], scaled
    features: Tensor  # [B, F]
    trace: Tensor  # [B, ...]: what was drawn, in the form that `evaluate_actions` takes
    log_prob: Tensor  # [B, K]
    params: Tensor  # [B, K, ...]: each decision's distribution, in the form that `kl` takes


class Picks(NamedTuple):
    """N (row, decision) pairs out of a batch."""

    row: Tensor  # [N]
    k: Tensor  # [N]


class Decisions(NamedTuple):
    log_prob: Tensor  # [N], as reduced for the PPO ratio
    entropy: Tensor  # [N]
    params: Tensor  # [N, ...]


class Policy(nn.Module, Actor):
    """An actor that also has likelihoods. Its networks work in scaled units."""

    Settings: ClassVar[type[PolicySettings]] = PolicySettings
    settings: Any  # an instance of Settings
    n_decisions = 1

    def __init__(
        self, spaces: Spaces, architecture: Architecture, blueprint: dict[str, Any] | None = None
    ) -> None:
        super().__init__()
        self.spaces, self.architecture, self.settings = spaces, architecture, architecture.policy
        if self.settings.discrete != (spaces.n_choices is not None):
            has = "continuous" if spaces.n_choices is None else "discrete"
            fix = "diffusion, flow, gaussian or gmm" if has == "continuous" else "categorical"
            raise UserError(
                f"policy={self.settings.kind} cannot take {has} actions. Use policy={fix}."
            )
        if architecture.encoder.name != "cnn" and not spaces.images:
            raise UserError(
                f"encoder.name={architecture.encoder.name} encodes images, and the policy "
                f"sees none: its observations are {list(spaces.obs)}."
            )
        self.encoder = ObservationEncoder(
            spaces, self.settings.cond_steps, architecture.encoder, blueprint
        )
        learned_dim = self.encoder.transforms.action_form.width  # Da, unless a rotation needs more
        self.action_scaler = Scaler(learned_dim)
        self.chunk_shape = (self.settings.horizon_steps, learned_dim)
        self.cond_steps, self.act_steps = self.settings.cond_steps, self.settings.executed
        self.finetuned = False
        self.build()

    def build(self) -> None:
        """Make the networks and set `noise_shape`."""
        raise NotImplementedError

    def act(self, obs: Observations, noise: Tensor) -> Tensor:
        """Scaled chunks [B, Ta, Da] for evaluation, from the arguments of `plan`."""
        raise NotImplementedError

    def plan(self, obs: Observations, noise: Tensor) -> Tensor:
        return self.to_raw(self.act(obs, noise), obs)

    def explore(self, obs: Observations, noise: Tensor) -> Sample:
        """Sample for training, from `obs` [B, To, ...] and `noise` [B, *noise_shape]."""
        raise NotImplementedError

    def evaluate_actions(self, features: Tensor, trace: Tensor, picks: Picks) -> Decisions:
        """The log-probabilities of past decisions, under the current weights.

        Args:
            features: [N, F], of each pick's row.
            trace: [B, ...], of every row, as `explore` gave it.
            picks: the N decisions.
        """
        raise NotImplementedError

    def kl(self, old: Tensor, new: Tensor, picks: Picks) -> Tensor:
        """The exact KL(old || new) [N], from two sets of `params` [N, ...] of the `picks`."""
        raise NotImplementedError

    def chain_log_prob(self, trace: Tensor, log_prob: Tensor, params: Tensor) -> Tensor:
        """Each row's exact log-probability [B]: the sum over its K decisions.

        A policy whose `log_prob` is averaged or clamped must recompute it from the others.

        Args:
            trace: [B, ...], as `explore` gave it.
            log_prob: [B, K], as the PPO ratio uses it.
            params: [B, K, ...].
        """
        return log_prob.sum(1)

    def imitation_loss(
        self, features: Tensor, actions: Tensor, generator: torch.Generator
    ) -> Tensor:
        """The scalar pretraining loss, for `features` [B, F] and scaled `actions` [B, Ta, Da]."""
        raise NotImplementedError

    def begin_finetuning(self) -> None:
        """Freeze what PPO must not train. Acting stays as it was."""
        self.encoder.requires_grad_(not self.architecture.encoder.freeze)
        self.finetuned = True

    def resume_cloning(self) -> None:
        """Let cloning train what `begin_finetuning` froze. Acting stays as it was."""
        self.encoder.requires_grad_(True)

    def change_settings(self, **values: Any) -> None:
        """For values chosen at run time. The config that built the policy stays as it is."""
        self.settings = replace(self.settings, **values)
        self.architecture = replace(self.architecture, policy=self.settings)
        self.act_steps = self.settings.executed

    def set_noise(self, std: float) -> None:
        """Change `noise_std`. Noise that is kept in the weights waits for `reset_noise`."""
        self.change_settings(noise_std=std)
        self.anneal(0.0)

    def reset_noise(self) -> None:
        """Apply `noise_std` to a policy that keeps its exploration noise in its weights."""

    def anneal(self, progress: float) -> None:
        """Follow any schedule to this share of the run. Called between iterations."""

    def advantage_weights(self) -> list[float]:
        """What each of the K decisions' advantage is multiplied by."""
        return [1.0] * self.n_decisions

    def clip_ranges(self, clip_range: float) -> list[float]:
        """Each of the K decisions' clip range."""
        return [clip_range] * self.n_decisions

    @property
    def device(self) -> torch.device:
        return self.action_scaler.centre.device

    def to_raw(self, actions: Tensor, obs: Observations) -> Tensor:
        """Scaled chunks [B, Ta, Da], planned from raw `obs`, in the task's units."""
        if self.settings.discrete:
            return actions
        transforms, learned = self.encoder.transforms, self.action_scaler.unscale(actions)
        return transforms.action_form.decode(learned, transforms.origin(obs))

    def to_scaled(self, actions: Tensor, obs: Observations) -> Tensor:
        """The inverse of `to_raw`, for chunks [B, Ta, Da] in the task's units."""
        if self.settings.discrete:
            return actions
        transforms = self.encoder.transforms
        return self.action_scaler(transforms.action_form.encode(actions, transforms.origin(obs)))

    def new_denoiser(self) -> Denoiser:
        return build_denoiser(self.encoder.n_features, self.chunk_shape, self.architecture.network)
