"""PPO's half of a job: all that turns rollouts into better weights, wherever they came from."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor
from torch.optim import Optimizer

from ...model.actor import Actor
from ...model.critic import Critic
from ...model.policy.base import Policy
from ...util.errors import UserError
from ...util.optimizer import AdamW, Moments, forget_momentum
from ...util.reward_scaling import RunningRewardScaler
from ...util.scheduler import Schedule, make_schedule
from ...util.seeding import RandomState, generator, seeded_init
from ...util.state import Parts, load_parts, save_parts
from ..env.make import describe_env
from ..env.vector import has_one_instance
from ..eval.budget import PPO_FROM_BASE, PPO_FROM_SCRATCH
from ..eval.comparison import Results
from ..eval.guard import Fall
from ..loop import Metrics
from ..rollout.actors import Exploring
from ..rollout.rollout import Rollout
from ..rollout.tally import EpisodeTally
from ..train_agent import TrainAgent
from .advantage import Batch, Estimator, draw_traces, explained_variance, make_batch
from .chunk_update import ChunkUpdate, Minibatch
from .config import PPOConfig
from .idle_keys import warn_of_idle_keys
from .objective import Objective
from .starting_policy import starting_policy, with_tuned_steps
from .tuning.learning_rate import UpdateGauge
from .tuning.noise import calibrate_noise, set_noise
from .tuning.settle import EARLY_EVALUATIONS, bears_high_noise, settle
from .tuning.tuner import Tuner
from .tuning.warm_up import WarmUp

_EARLY_SHARE = 0.05  # of train.max_seconds, at most, for each early evaluation
_BETWEEN_EVALUATIONS = 4  # training steps for each step of an evaluation, at least


class PPOLearner(TrainAgent):
    """A subclass collects the rollouts."""

    cfg: PPOConfig
    evaluates_first = True
    hooks_need_images = False  # a subclass whose hooks read images, or run the policy, sets it

    def __init__(self, cfg: PPOConfig) -> None:
        super().__init__(cfg)
        task = describe_env(self.own_task)
        self.cfg, auto = settle(with_tuned_steps(self.cfg, self.folder), task.action_dim)
        cfg, train = self.cfg, self.cfg.train
        warn_of_idle_keys(cfg)
        self.has_base, self.has_learned, self.guarded = cfg.finetunes, False, train.guard
        self.usual_budget = PPO_FROM_BASE if self.has_base else PPO_FROM_SCRATCH
        self.policy = starting_policy(cfg, task, self.folder)
        with seeded_init(cfg.seed, "critic"):
            n_features = self.policy.encoder.n_features
            self.critic = Critic(n_features, task, cfg.policy.cond_steps, cfg.critic)
        self.place(self.policy)
        self.place(self.critic)
        self.base_policy = copy.deepcopy(self.policy) if train.use_bc_loss else None
        self.tuner = Tuner(cfg, auto, self.guard, self.policy)

        self._make_actor_optimizer()
        self.critic_optimizer = self.new_optimizer(
            self.critic.parameters(), train.critic_lr, train.critic_weight_decay
        )
        self.critic_lr_scheduler = make_schedule(
            self.critic_optimizer, train.critic_lr, train.critic_lr_scheduler
        )
        self.reward_scaler = RunningRewardScaler(cfg.n_training_envs, train.gamma)
        self.objective = self.new_objective()
        self.generator = generator(cfg.seed, "update", self.device)
        self.update = ChunkUpdate(
            self.policy, self.critic, self.objective, train, self.generator, self.extra_loss
        )
        self.tally = EpisodeTally(train.return_window, cfg.env.success_key is not None)
        self._asked_final_noise = getattr(cfg.policy, "final_noise_std", None)
        self._critic_iterations = 0  # that today's critic has learned for: a rollback undoes some

    # Hooks, which docs/extending.md describes

    def shape_rewards(self, rollout: Rollout) -> np.ndarray:
        """The rewards [T, E] to train on, before scaling. Scores keep the task's own."""
        return rollout.reward

    def extra_loss(self, minibatch: Minibatch) -> Tensor | None:
        """A scalar that is added to the loss of each of the actor's gradient steps."""
        return None

    # Learning

    def training_rewards(self, rollout: Rollout, envs: slice = slice(None)) -> np.ndarray:
        """Count new experience from the environments `envs`, and shape and scale its rewards."""
        rewards = np.asarray(self.shape_rewards(rollout))
        if rewards.shape != rollout.reward.shape or not np.isfinite(rewards).all():
            raise UserError(
                f"shape_rewards must return finite numbers of shape {list(rollout.reward.shape)}, "
                f"like rollout.reward, but returned {rewards!r:.80} of shape {list(rewards.shape)}."
            )
        self.tuner.see_rollout(replace(rollout, reward=rewards), first=self.env_steps == 0)
        self.env_steps += rollout.env_steps
        self.tally.add(rollout)
        if self.cfg.train.reward_scale_running:
            rewards = self.reward_scaler(rewards, rollout.ended, envs)
        return rewards * self.cfg.train.reward_scale_const

    def learn(self, rollout: Rollout, rewards: np.ndarray, estimate: Estimator) -> Metrics:
        """One update, from `training_rewards` [T, E]."""
        size = self.update.micro_batch_size
        batch = make_batch(rollout, rewards, self.policy, self.critic, estimate, size)
        if not len(batch.values):
            return {}
        if self.base_policy:
            batch.base_trace = draw_traces(self.base_policy, batch.obs, self.generator, size)
        explained = explained_variance(batch.values, batch.returns)
        self.tuner.before_update(self.itr, explained)
        if self.warming_up:
            metrics = self.update.run(batch, None, self.critic_optimizer)
        else:
            metrics = self.update_both(batch, rollout)
        return metrics | {"rollout_mb": rollout.megabytes, "explained_variance": explained}

    def update_both(self, batch: Batch, rollout: Rollout) -> Metrics:
        """Update the actor and the critic. The update's size steers `actor_lr=auto`."""
        selection = self.best_policy.selection
        if not self.has_learned and selection.leader and selection.leader_itr <= self.itr:
            # The policy is still the leader, so a rollback need not repeat the warm-up.
            self.best_policy.keep_candidate(self.rollback_state())
        self.has_learned = True
        has_goal = self.cfg.env.success_key is not None
        gauge = UpdateGauge(self.update, rollout.probe_obs, has_goal) if self.tuner.steers else None
        metrics = self.update.run(batch, self.actor_optimizer, self.critic_optimizer)
        if gauge:
            metrics |= gauge.read(batch, metrics["approx_kl"])
            self.tuner.steer(self.actor_lr_scheduler, metrics["update_size"])
        return metrics

    def iteration_metrics(self) -> Metrics:
        """The episodes since the last call, and where the schedules stand."""
        # Nothing but calibration takes training time before the first iteration.
        calibrated = self.itr == 0 and self.train_seconds > 0
        return {
            **self.tally.report(),
            "actor_lr": self.actor_optimizer.param_groups[0]["lr"],
            "critic_lr": self.critic_optimizer.param_groups[0]["lr"],
            "clip_range": self.objective.clip_ranges[-1].item(),
            "warming_up": int(self.warming_up),
            **({"time/calibration": self.train_seconds} if calibrated else {}),
        }

    def update_obs_scaling(self, rollout: Rollout) -> None:
        """Only between iterations, so that a rollout is judged under the scaling that made it."""
        if self.cfg.train.normalize_obs:
            self.critic.private.observe(rollout.obs)
        if self.cfg.scales_observations:
            self.policy.encoder.observe(rollout.obs)

    @property
    def keeps_images(self) -> bool:
        """Whether a rollout's images are encoded again. Otherwise their features stand for them."""
        return self.cfg.train.use_bc_loss or self.policy.encoder.learns or self.hooks_need_images

    # Optimisers and schedules

    @property
    def warming_up(self) -> bool:
        wanted = self.cfg.train.n_critic_warmup_itr
        return self.tuner.holds_actor or self._critic_iterations < wanted

    def set_learning_rates(self) -> None:
        self.actor_lr_scheduler.rescale(self.tuner.lr_scale)

    def step_schedules(self) -> None:
        progress = self.next_progress()
        self.critic_lr_scheduler.step(progress)
        if not self.warming_up:
            self.actor_lr_scheduler.step(progress)
            self.anneal(progress)
        self._critic_iterations += 1

    def anneal(self, progress: float) -> None:
        self.objective.anneal(progress)
        self.policy.anneal(progress)

    def new_objective(self) -> Objective:
        train = self.cfg.train
        return Objective(self.cfg.objective, self.policy, train.norm_adv, train.ent_coef)

    def new_optimizer(self, parameters: Iterable[Tensor], lr: float, decay: float) -> Optimizer:
        return AdamW(parameters, lr, decay, self.cfg.train.adam_eps)

    def _make_actor_optimizer(self) -> None:
        train, self._actor_parameters = self.cfg.train, dict(self.policy.named_parameters())
        self.actor_optimizer: Optimizer = self.new_optimizer(
            self._actor_parameters.values(), train.actor_lr, train.actor_weight_decay
        )
        self.actor_lr_scheduler: Schedule = make_schedule(
            self.actor_optimizer, train.actor_lr, train.actor_lr_scheduler
        )
        self.actor_lr_scheduler.rescale(self.tuner.lr_scale)

    def reset_actor_optimizer(self) -> None:
        """Rebuild the actor's optimiser and scheduler around its current parameters.

        The schedule keeps its place, and each parameter that is still trained its moments.
        """
        before, moments = self._actor_parameters, self.actor_optimizer.state
        schedule = self.actor_lr_scheduler.state_dict()
        self._make_actor_optimizer()
        self.actor_lr_scheduler.load_state_dict(schedule)
        for name, parameter in self._actor_parameters.items():
            old = before.get(name, parameter)
            if parameter.requires_grad and old in moments and old.shape == parameter.shape:
                self.actor_optimizer.state[parameter] = moments[old]

    # Evaluation

    @property
    def _is_early(self) -> bool:
        """Whether this iteration has an extra evaluation, so that a user soon sees progress."""
        return "val_freq" in self.tuner.auto and self.itr in EARLY_EVALUATIONS

    def play(self, stream: str, n_episodes: int, actor: Actor | None = None) -> Results:
        before = self.eval_steps
        results = super().play(stream, n_episodes, actor)
        if stream == "selection" and actor is None and not self._is_early:
            self.tuner.pace.note_evaluation(self.eval_steps - before, self.env_steps)
        return results

    def is_due(self) -> tuple[bool, bool]:
        evaluates, saves = super().is_due()
        if "val_freq" not in self.tuner.auto:
            return evaluates, saves
        evaluates &= self.tuner.pace.has_earned_evaluation(self.env_steps, _BETWEEN_EVALUATIONS)
        # With one instance, an evaluation would cut short the first episodes.
        early = self._is_early and not has_one_instance(self.cfg.env)
        early &= self._clock.base <= _EARLY_SHARE * (self.cfg.train.max_seconds or np.inf)
        return evaluates or early, saves

    def excuses_fall(self, leads: bool) -> bool:
        # At an early evaluation, training has had no time to show a gain of its own.
        excused = self._is_early or self.tuner.trend.outgrows_leader
        self.tuner.trend.close_window(leads)
        return excused and bears_high_noise(self.policy.settings)

    # The exploration noise

    def calibrate(self, base: Results, seconds: float, stream: str = "selection") -> bool:
        self.tuner.announce()
        if not self.tuner.calibrates:
            return False
        cfg, policy, n_episodes = self.cfg, self.policy, len(base.returns)
        with seeded_init(cfg.seed, "noise"):
            found = calibrate_noise(
                policy,
                base,
                lambda: self.play(stream, n_episodes, Exploring(policy)),
                lambda: self.random_return(n_episodes),
                seconds,
                cfg.train.max_seconds or np.inf,
            )
            self._settle_noise(found.chosen)
            policy.reset_noise()
        if noisy := found.tried.get(found.chosen):
            self.tuner.trend.at_leader = noisy.score["success" if cfg.env.success_key else "return"]
        for follower in self.policy_copies():
            follower.load_state_dict(policy.state_dict())
        return True

    def _settle_noise(self, std: float) -> None:
        """It is the policy's state. `cfg` shows a number for each `auto` key, so it gets a copy."""
        for policy in (self.policy, *self.policy_copies()):
            set_noise(policy, std, keeps_final=bool(self._asked_final_noise))
        self.cfg = replace(self.cfg, policy=self.policy.settings)

    def policy_copies(self) -> list[Policy]:
        """Each copy of the policy that must explore as it does."""
        return [self.base_policy] if self.base_policy else []

    # State

    def _damageable_parts(self, strict: bool) -> Parts:
        return {
            "critic": self.critic,
            "objective": self.objective.kl_controller,
            "actor_optimizer": Moments(self.actor_optimizer, strict),
            "critic_optimizer": Moments(self.critic_optimizer, strict),
            "reward_scaler": self.reward_scaler.statistics,  # the episodes under way go on
        }

    def rollback_state(self) -> dict[str, Any]:
        parts = self._damageable_parts(strict=False) | self.tuner.damageable_parts()
        return {**save_parts(parts), "critic_iterations": self._critic_iterations}

    def roll_back(self, state: dict[str, Any], fall: Fall) -> None:
        if state:
            load_parts(self._damageable_parts(strict=False) | self.tuner.damageable_parts(), state)
        else:  # the critic knows only the policy that is given up
            self.tuner.warm_up = WarmUp()
        self._critic_iterations = state.get("critic_iterations", 0)
        forget_momentum(self.actor_optimizer)  # it points the way to the fall
        self.tuner.explain_rollback(fall, self.itr)

    def stateful_parts(self) -> Parts:
        return {
            **super().stateful_parts(),
            **self._damageable_parts(strict=True),
            **({"base_policy": self.base_policy} if self.base_policy else {}),
            "actor_lr_scheduler": self.actor_lr_scheduler,
            "critic_lr_scheduler": self.critic_lr_scheduler,
            "tally": self.tally,
            "tuner": self.tuner,
            "generator": RandomState(self.generator),
        }

    def state_dict(self) -> dict[str, Any]:
        return {
            **super().state_dict(),
            "critic_iterations": self._critic_iterations,
            "has_learned": self.has_learned,
            "noise_std": self.policy.settings.exploration_std,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._critic_iterations, self.has_learned = state["critic_iterations"], state["has_learned"]
        if self.tuner.calibrates:
            self._settle_noise(state["noise_std"])
        self.anneal(self.actor_lr_scheduler.progress)

    def finish(self) -> dict[str, Any]:
        final = self.final_score()
        self.tuner.symptoms.see_end(self.has_learned, self.cfg.n_training_envs)
        return self.sum_up(final) | self.tuner.summary()
