"""The one PPO update, for every kind of policy."""

import torch
from torch import Tensor
from torch.optim import Optimizer

from ...model.critic import Critic
from ...model.policy.base import Picks, Policy
from ...util.optimizer import clip_gradient
from ..config.ppo import PPOTrainConfig
from .advantage import Batch
from .minibatch import all_picks, minibatches, piece_size, pieces
from .objective import Objective, approx_kl, value_loss
from .update_stats import UpdateStats


class PPOUpdate:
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
        self._encodes = policy.encoder.learns
        self._stats = UpdateStats(objective)

    def run(
        self, batch: Batch, actor_optimizer: Optimizer | None, critic_optimizer: Optimizer
    ) -> dict[str, float]:
        """Run the epochs. Without `actor_optimizer`, only the critic learns."""
        cfg, shape = self.cfg, batch.log_prob.shape
        self._stats, self._encodes = UpdateStats(self.objective), self.policy.encoder.learns
        learns = actor_optimizer is not None
        check = cfg.target_kl_check if learns and cfg.target_kl is not None else None
        limit, epochs, stopped = cfg.target_kl or 0.0, 0, False
        while epochs < cfg.update_epochs and not stopped:
            epochs += 1
            for picks in minibatches(
                shape[0], shape[1], cfg.batch_size, cfg.decisions_per_chunk, self.generator
            ):
                if actor_optimizer:
                    actor_optimizer.zero_grad()
                    log_ratio = self.actor_backward(batch, picks)
                    if stopped := check == "minibatch" and bool(approx_kl(log_ratio) > limit):
                        break
                    clip_gradient(actor_optimizer, cfg.max_grad_norm)
                    actor_optimizer.step()
                elif self._stats.first_ratio_error is None:
                    with torch.no_grad():  # one look is enough, since the actor stands still
                        self.actor_backward(batch, picks)
                critic_optimizer.zero_grad()
                self.critic_backward(batch, picks)
                clip_gradient(critic_optimizer, cfg.critic_max_grad_norm)
                critic_optimizer.step()
            if check == "epoch":
                everything = all_picks(shape[0], shape[1], self.policy.device)
                stopped = bool(approx_kl(self._measure(batch, everything)[0]) > limit)
        metrics = {**self._stats.means(), "epochs_run": epochs}
        if self.objective.cfg.kl_penalty and learns:
            metrics |= self._adapt_penalty(batch)
        return metrics

    def actor_backward(self, batch: Batch, picks: Picks) -> Tensor:
        """Add a minibatch's gradient to the actor, piece by piece. Returns its log ratios."""
        cfg, objective, n = self.cfg, self.objective, len(picks.row)
        advantages = objective.shape_advantages(
            batch.advantages.index_select(0, picks.row), picks.k
        )
        # The penalty is not linear in the mean KL, so pieces need that mean beforehand.
        split_penalty = objective.cfg.kl_penalty and n > self.piece_size
        mean_kl = self._measure(batch, picks)[1].mean() if split_penalty else None
        log_ratios = []
        for place, piece in pieces(picks, self.piece_size):
            features = self._features(batch, piece.row)
            decisions = self.policy.score(features, batch.trace, piece)
            log_ratio = decisions.log_prob - batch.log_prob[piece]
            losses = objective.policy_loss(log_ratio, advantages[place], piece.k)
            self._stats.add(policy_loss=losses, entropy=decisions.entropy)
            if cfg.ent_coef:
                losses = losses - cfg.ent_coef * decisions.entropy
            if batch.base_trace is not None:
                bc_losses = -self.policy.score(features, batch.base_trace, piece).log_prob
                self._stats.add(bc_loss=bc_losses)
                losses = losses + cfg.bc_loss_coeff * bc_losses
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
            losses = value_loss(values, old_values, returns, self.objective.cfg.value_clip)
            self._stats.add(value_loss=losses)
            total = (losses if counts is None else losses * counts[place]).sum()
            (total * (self.cfg.vf_coef / len(picks.row))).backward()

    def _features(self, batch: Batch, rows: Tensor) -> Tensor:
        if not self._encodes:
            return batch.features.index_select(0, rows)
        distinct, back = rows.unique_consecutive(return_inverse=True)
        obs = {name: batch.obs[name][distinct] for name in self.policy.spaces.obs}
        return self.policy.encoder(obs).index_select(0, back)

    @torch.no_grad()
    def _measure(self, batch: Batch, picks: Picks) -> tuple[Tensor, Tensor]:
        """Each pick's log ratio, and its exact KL if the batch has the distributions for it."""
        log_ratios, kls = [], [batch.values[:0]]
        for _, piece in pieces(picks, self.piece_size):
            decisions = self.policy.score(self._features(batch, piece.row), batch.trace, piece)
            log_ratios.append(decisions.log_prob - batch.log_prob[piece])
            if batch.params is not None:
                kls.append(self.policy.kl(batch.params[piece], decisions.params, piece))
        return torch.cat(log_ratios), torch.cat(kls)

    def _adapt_penalty(self, batch: Batch) -> dict[str, float]:
        everything = all_picks(*batch.log_prob.shape, self.policy.device)  # type: ignore[call-arg]
        kl, controller = (
            self._measure(batch, everything)[1].mean().item(),
            self.objective.kl_controller,
        )
        used = controller.coef
        controller.update(kl)
        return {"kl": kl, "kl_coef": used}
