"""How the one PPO update cuts and scores a batch whose decisions are tokens."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor

from ...model.language.policy import LanguagePolicy, Responses
from ...model.policy.base import Decisions, Picks
from ..config.ppo import ObjectiveConfig, PPOTrainConfig
from ..config.rlhf import RLHFConfig
from ..finetune.minibatch import masked_picks, row_pieces
from ..finetune.objective import Objective
from ..finetune.update import FurtherLosses, PPOUpdate


@dataclass
class TokenBatch:
    responses: Responses
    advantages: Tensor  # [B, K]
    returns: Tensor  # [B, K]
    params = None  # whole distributions are too large to keep

    @property
    def log_prob(self) -> Tensor:
        return self.responses.log_prob


class TokenUpdate(PPOUpdate):
    """Minibatches and pieces hold whole responses, and their picks no padding."""

    policy: Any  # a LanguagePolicy

    def __init__(
        self,
        policy: LanguagePolicy,
        cfg: RLHFConfig,
        text: Tensor | None,
        generator: torch.Generator,
    ) -> None:
        """`text` [L] is the pretraining text's tokens."""
        train, model = cfg.train, cast(Any, policy)
        settings = PPOTrainConfig(
            update_epochs=train.update_epochs,
            batch_size=train.batch_size,
            logprob_batch_size=train.logprob_batch_size,
            target_kl=train.target_kl,
            vf_coef=train.vf_coef,
            max_grad_norm=train.max_grad_norm,
            critic_max_grad_norm=train.max_grad_norm,
        )
        objective = Objective(ObjectiveConfig(**vars(cfg.objective)), model, train.norm_adv)
        super().__init__(model, model, objective, settings, generator)
        self.text, self.mix = text, cfg.pretrain
        self.policy_coef = 1 - (train.pretrain_coef or 0.0)

    def actor_backward(self, batch: Any, picks: Picks) -> Tensor:
        log_ratio = super().actor_backward(batch, picks)
        if self.text is not None and self.policy_coef < 1:
            self._text_backward(self.text)
        return log_ratio

    def _text_backward(self, text: Tensor) -> None:
        n, device = self.mix.batch_size, self.policy.device
        windows = text.unfold(0, min(self.mix.n_tokens + 1, len(text)), 1)
        chosen = torch.randint(len(windows), (n,), generator=self.generator, device=device)
        length = windows.shape[1] - 1
        for part in windows[chosen.cpu()].to(device).split(max(1, self.piece_size // length)):
            losses = -self.policy.text_log_prob(part)
            self._stats.add(pretrain_loss=losses)
            (losses.sum() * ((1 - self.policy_coef) / (n * length))).backward()

    def critic_backward(self, batch: Any, picks: Picks) -> None:
        if self.policy.critic is not None:  # a value head has learned in the actor's pass
            for _, piece in self._pieces(picks):
                values = self.policy.critic_values(batch.responses, piece)
                losses = self._weighted_value_losses(batch, piece, values)
                (losses.sum() / len(picks.row)).backward()

    def _score(self, batch: Any, piece: Picks) -> tuple[Decisions, FurtherLosses | None]:
        log_prob, values = self.policy.score(batch.responses, piece)
        # The tokens' surprise at sampling estimates the entropy, and costs nothing.
        decisions = Decisions(log_prob, -batch.log_prob[piece], log_prob[:0])
        if values is None:
            return decisions, None
        return decisions, lambda: self._weighted_value_losses(batch, piece, values)

    def _weighted_value_losses(self, batch: TokenBatch, piece: Picks, values: Tensor) -> Tensor:
        old_values, returns = batch.responses.values[piece], batch.returns[piece]
        return self.cfg.vf_coef * self._value_losses(values, old_values, returns)

    def _minibatches(self, batch: Any) -> Iterator[Picks]:
        generator, responses = self.generator, batch.responses
        order = torch.randperm(len(responses.mask), generator=generator, device=generator.device)
        for rows in order.split(self.cfg.batch_size):
            yield _by_length(responses, rows)

    def _all_picks(self, batch: Any) -> Picks:
        return _by_length(batch.responses, torch.arange(len(batch.log_prob)))

    def _pieces(self, picks: Picks) -> Iterator[tuple[slice, Picks]]:
        return row_pieces(picks, self.piece_size)


@torch.no_grad()
def per_token(score: Callable[[Responses, Picks], Tensor], of: Responses, size: int) -> Tensor:
    """`score` of every response token, `size` at a time, as [B, K] with 0 on padding."""
    scores = torch.zeros_like(of.log_prob)
    for _, piece in row_pieces(_by_length(of, torch.arange(len(scores))), size):
        scores[piece] = score(of, piece)
    return scores


def _by_length(responses: Responses, rows: Tensor) -> Picks:
    """Rows of like length stand together, so that a piece has little padding."""
    rows = rows.to(responses.tokens.device)
    return masked_picks(responses.mask, rows[responses.attended[rows].sum(1).argsort(stable=True)])
