"""The one PPO update, for every kind of policy."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.optim import Optimizer

from ...model.critic import Critic
from ...model.policy.base import Decisions, Picks, Policy
from ...util.optimizer import clip_gradient
from ..config.ppo import PPOTrainConfig
from .advantage import Batch
from .minibatch import all_picks, minibatches, piece_size, pieces
from .objective import Objective, approx_kl, value_loss
from .update_stats import UpdateStats

# Weighted losses [N], worked out only by a pass that learns from them.
FurtherLosses = Callable[[], Tensor]


class PPOUpdate:
    """A batch of another form overrides how it is cut and scored, from `_minibatches` down."""

    policy_coef = 1.0  # the weight of the policy loss

    def __init__(
        self,
        policy: Policy,
        critic: Critic,
        objective: Objective,
        cfg: PPOTrainConfig,
        generator: torch.Generator,
    ) -> None:
        self.policy, self.critic, self.objective = policy, critic, objective
        self.cfg, self.generator = cfg, generator
        self.piece_size = piece_size(cfg.logprob_batch_size, policy.device)
        self._stats = UpdateStats(objective)

    def run(
        self, batch: Batch, actor_optimizer: Optimizer | None, critic_optimizer: Optimizer
    ) -> dict[str, float]:
        """Run the epochs. Without `actor_optimizer`, only the critic learns."""
        cfg, learns = self.cfg, actor_optimizer is not None
        self._stats.clear()
        check = cfg.target_kl_check if learns and cfg.target_kl is not None else None
        limit, epochs, stopped = cfg.target_kl or 0.0, 0, False
        while epochs < cfg.update_epochs and not stopped:
            epochs += 1
            for picks in self._minibatches(batch):
                critic_optimizer.zero_grad()  # first, since a shared trunk's pass serves both
                if actor_optimizer:
                    actor_optimizer.zero_grad()
                    log_ratio = self.actor_backward(batch, picks)
                    if stopped := check == "minibatch" and bool(approx_kl(log_ratio) > limit):
                        break
                    self._step(actor_optimizer, cfg.max_grad_norm)
                elif self._stats.first_ratio_error is None:
                    with torch.no_grad():  # one look is enough, since the actor stands still
                        self.actor_backward(batch, picks)
                self.critic_backward(batch, picks)
                self._step(critic_optimizer, cfg.critic_max_grad_norm)
            if check == "epoch":
                stopped = self.kl_so_far(batch) > limit
        metrics = {**self._stats.means(), "epochs_run": epochs}
        if self.objective.cfg.kl_penalty and learns:
            metrics |= self._adapt_penalty(batch)
        return metrics

    def kl_so_far(self, batch: Batch) -> float:
        """`approx_kl` of the whole batch, under today's weights."""
        return approx_kl(self._measure(batch, self._all_picks(batch))[0]).item()

    def actor_backward(self, batch: Batch, picks: Picks) -> Tensor:
        """Add a minibatch's gradient to the actor, piece by piece. Returns its log ratios."""
        cfg, objective, n = self.cfg, self.objective, len(picks.row)
        advantages = objective.shape_advantages(_of_picks(batch.advantages, picks), picks.k)
        # The penalty is not linear in the mean KL, so pieces need that mean beforehand.
        split_penalty = objective.cfg.kl_penalty and n > self.piece_size
        mean_kl = self._measure(batch, picks)[1].mean() if split_penalty else None
        log_ratios = []
        for place, piece in self._pieces(picks):
            decisions, further_losses = self._score(batch, piece)
            log_ratio = decisions.log_prob - batch.log_prob[piece]
            losses = objective.policy_loss(log_ratio, advantages[place], piece.k)
            self._stats.add(policy_loss=losses, entropy=decisions.entropy)
            if self.policy_coef != 1:
                losses = self.policy_coef * losses
            if cfg.ent_coef:
                losses = losses - cfg.ent_coef * decisions.entropy
            if further_losses is not None:
                losses = losses + further_losses()
            loss = losses.sum() / n
            if objective.cfg.kl_penalty and batch.params is not None:
                kl = self.policy.kl(batch.params[piece], decisions.params, piece).sum() / n
                loss = loss + objective.penalty(
                    kl if mean_kl is None else mean_kl + kl - kl.detach()
                )
            if loss.requires_grad:
                loss.backward()
            log_ratios.append(log_ratio.detach())
        whole = log_ratios[0] if len(log_ratios) == 1 else torch.cat(log_ratios)
        self._stats.add(log_ratio=whole, k=picks.k)
        return whole

    def critic_backward(self, batch: Batch, picks: Picks) -> None:
        """Add a minibatch's gradient to the critic. A row runs once, and counts once per pick."""
        rows, counts = picks.row, None
        if self.policy.n_decisions > 1:
            rows, counts = rows.unique_consecutive(return_counts=True)
        for start in range(0, len(rows), self.piece_size):
            place = slice(start, start + self.piece_size)
            part = rows[place]
            values = self.critic(batch.critic_inputs.index_select(0, part))
            old_values, returns = (x.index_select(0, part) for x in (batch.values, batch.returns))
            losses = self._value_losses(values, old_values, returns)
            total = (losses if counts is None else losses * counts[place]).sum()
            (total * (self.cfg.vf_coef / len(picks.row))).backward()

    def _value_losses(self, values: Tensor, old_values: Tensor, returns: Tensor) -> Tensor:
        losses = value_loss(values, old_values, returns, self.objective.cfg.value_clip)
        self._stats.add(value_loss=losses)
        return losses

    def _step(self, optimizer: Optimizer, max_norm: float | None) -> None:
        """A gradient that is not finite never reaches the weights."""
        if clip_gradient(optimizer, max_norm):
            optimizer.step()
        else:
            self._stats.skipped_steps += 1

    @torch.no_grad()
    def _measure(self, batch: Batch, picks: Picks) -> tuple[Tensor, Tensor]:
        """Each pick's log ratio, and its exact KL if the batch has the distributions for it."""
        log_ratios, kls = [], [batch.log_prob.new_empty(0)]
        for _, piece in self._pieces(picks):
            decisions, _ = self._score(batch, piece)
            log_ratios.append(decisions.log_prob - batch.log_prob[piece])
            if batch.params is not None:
                kls.append(self.policy.kl(batch.params[piece], decisions.params, piece))
        return torch.cat(log_ratios), torch.cat(kls)

    def _adapt_penalty(self, batch: Batch) -> dict[str, float]:
        kl = self._measure(batch, self._all_picks(batch))[1].mean().item()
        used = self.objective.kl_controller.coef
        self.objective.kl_controller.update(kl)
        return {"kl": kl, "kl_coef": used}

    def _minibatches(self, batch: Batch) -> Iterator[Picks]:
        (n_rows, n_decisions), cfg = batch.log_prob.shape, self.cfg
        return minibatches(
            n_rows, n_decisions, cfg.batch_size, cfg.decisions_per_chunk, self.generator
        )

    def _all_picks(self, batch: Batch) -> Picks:
        n_rows, n_decisions = batch.log_prob.shape
        return all_picks(n_rows, n_decisions, self.policy.device)

    def _pieces(self, picks: Picks) -> Iterator[tuple[slice, Picks]]:
        return pieces(picks, self.piece_size)

    def _score(self, batch: Batch, piece: Picks) -> tuple[Decisions, FurtherLosses | None]:
        """Today's view of the picks, and any other losses that share its forward pass."""
        features = self._features(batch, piece.row)
        decisions = self.policy.score(features, batch.trace, piece)
        if (base_trace := batch.base_trace) is None:
            return decisions, None

        def bc_losses() -> Tensor:
            losses = -self.policy.score(features, base_trace, piece).log_prob
            self._stats.add(bc_loss=losses)
            return self.cfg.bc_loss_coeff * losses

        return decisions, bc_losses

    def _features(self, batch: Batch, rows: Tensor) -> Tensor:
        if not self.policy.encoder.learns:
            return batch.features.index_select(0, rows)
        distinct, back = rows.unique_consecutive(return_inverse=True)
        obs = {name: batch.obs[name][distinct] for name in self.policy.spaces.obs}
        return self.policy.encoder(obs).index_select(0, back)


def _of_picks(values: Tensor, picks: Picks) -> Tensor:
    """[N], from a value per row [B] or per decision [B, K]."""
    return values.index_select(0, picks.row) if values.ndim == 1 else values[picks]
