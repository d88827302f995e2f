"""Policies that choose a whole chunk in one decision."""

import torch
from torch import Tensor

from ..network.encoder import Observations
from ..network.mlp import MLP, build_mlp
from ..network.settings import MLPSettings
from .base import Decisions, Picks, Policy, Sample


class DirectPolicy(Policy):
    """A subclass describes one distribution over chunks; the rest follows.

    `params` [B, ...] is that distribution in any form the subclass likes. `steps` counts the
    chunk's first actions that matter: the executed ones in PPO, and all in pretraining.
    """

    def distribution(self, features: Tensor) -> Tensor:
        """`params` for features [B, F]."""
        raise NotImplementedError

    def draw(self, params: Tensor, noise: Tensor) -> Tensor:
        """A sample [B, Ta, Da], made from standard normal noise."""
        raise NotImplementedError

    def mode(self, params: Tensor, noise: Tensor) -> Tensor:
        """The chunk [B, Ta, Da] to act on when not exploring."""
        raise NotImplementedError

    def log_prob(self, params: Tensor, actions: Tensor, steps: int) -> Tensor:
        """log p(actions[:, :steps]) [B], for `params` [B, ...] and `actions` [B, Ta, Da]."""
        raise NotImplementedError

    def entropy(self, params: Tensor, steps: int) -> Tensor | None:
        """[B], or None if it has no closed form. The log then shows a sampled estimate."""
        return None

    def new_head(self, n_out: int) -> MLP:
        """The configured MLP on the features, with an output that starts near zero."""
        assert isinstance(self.architecture.network, MLPSettings)
        head = build_mlp(self.encoder.n_features, n_out, self.architecture.network)
        head.start_small()
        return head

    def act(self, obs: Observations, noise: Tensor) -> Tensor:
        return self.mode(self.distribution(self.encoder(obs)), noise)

    def explore(self, obs: Observations, noise: Tensor) -> Sample:
        features = self.encoder(obs)
        params = self.distribution(features)
        action = self.draw(params, noise)
        log_prob = self.log_prob(params, action, self.settings.executed)
        return Sample(action, features, action, log_prob.unsqueeze(1), params.unsqueeze(1))

    def evaluate_actions(self, features: Tensor, trace: Tensor, picks: Picks) -> Decisions:
        params, steps = self.distribution(features), self.settings.executed
        log_prob = self.log_prob(params, trace.index_select(0, picks.row), steps)
        entropy = self.entropy(params, steps)
        return Decisions(log_prob, -log_prob.detach() if entropy is None else entropy, params)

    def imitation_loss(
        self, features: Tensor, actions: Tensor, generator: torch.Generator
    ) -> Tensor:
        """The negative log-likelihood per number: -mean(log p(actions)) / (Ta * Da)."""
        log_prob = self.log_prob(self.distribution(features), actions, actions.shape[1])
        return -log_prob.mean() / actions[0].numel()


def choose(logits: Tensor, noise: Tensor) -> Tensor:
    """Sample by the Gumbel-max trick: argmax(logits - log(-log Phi(noise))).

    Args:
        logits: [..., C].
        noise: [..., C], standard normal. Its CDF, Phi, makes it uniform.

    Returns:
        Indices [...].
    """
    if noise.is_mps:  # which has no kernel for it
        log_uniform = torch.special.log_ndtr(noise.cpu()).to(noise.device)
    else:
        log_uniform = torch.special.log_ndtr(noise)
    return (logits - (-log_uniform).log()).argmax(-1)
