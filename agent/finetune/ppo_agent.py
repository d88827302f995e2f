"""The finetune and ppo jobs: PPO from a pretrained policy, or from scratch."""

import copy
import math
from collections import deque
from contextlib import closing
from typing import Any

import numpy as np
import torch
from torch.optim import Optimizer

from ...model.critic import Critic
from ...util.console import say
from ...util.optimizer import AdamW
from ...util.reward_scaling import RunningRewardScaler
from ...util.scheduler import Schedule
from ...util.seeding import generator, seeded_init
from ...util.stopwatch import Stopwatch
from ..config.finetune import PPOConfig
from ..config.idle_keys import warn_of_idle_keys
from ..env.base import View
from ..env.make import describe_env
from ..env.vector import make_vector_env
from ..eval.score import describe_score
from ..new_policy import policy_for_task
from ..policy_file import read_policy_for_task
from ..train_agent import Metrics, TrainAgent
from .advantage import explained_variance, make_batch
from .objective import Objective
from .rollout import Collector, Rollout
from .schedule import make_schedule
from .update import PPOUpdate


class TrainPPOAgent(TrainAgent):
    cfg: PPOConfig
    evaluates_first = True

    def __init__(self, cfg: PPOConfig) -> None:
        super().__init__(cfg)
        self.label = "finetune" if cfg.base_policy_path else "ppo"
        train, task = cfg.train, describe_env(cfg.env)
        warn_of_idle_keys(cfg)
        if cfg.base_policy_path:
            self.policy = read_policy_for_task(cfg.base_policy_path, cfg, task)
        else:
            self.policy = policy_for_task(cfg, task)
        self.policy.begin_finetuning()
        self.policy.reset_noise()
        with seeded_init(cfg.seed, "critic"):
            self.critic = Critic(
                self.policy.encoder.n_features, task, cfg.policy.cond_steps, cfg.critic
            )
        self.place(self.policy)
        self.place(self.critic)
        self.base_policy = copy.deepcopy(self.policy) if train.use_bc_loss else None

        self.actor_optimizer, self.actor_lr_scheduler = self._new_actor_optimizer()
        self._actor_parameters = dict(self.policy.named_parameters())
        self.critic_optimizer: Optimizer = AdamW(
            self.critic.parameters(), train.critic_lr, train.critic_weight_decay, train.adam_eps
        )
        self.critic_lr_scheduler = make_schedule(
            self.critic_optimizer, train.critic_lr, train.critic_lr_scheduler
        )
        self.reward_scaler = RunningRewardScaler(cfg.env.n_envs, train.gamma)
        self.objective = Objective(cfg.objective, self.policy, train.norm_adv)
        self.generator = generator(cfg.seed, "update", self.device)
        self.update = PPOUpdate(self.policy, self.critic, self.objective, train, self.generator)
        self.recent_episodes: deque[tuple[float, bool]] = deque(maxlen=train.return_window)

    def start(self) -> None:
        super().start()
        cfg, settings = self.cfg, self.policy.settings
        keys = list(dict.fromkeys([*self.policy.spaces.obs, *cfg.critic.obs_keys]))
        view, n_envs = View(keys, settings.cond_steps), cfg.env.n_envs
        envs = make_vector_env(cfg.env, view, n_envs, settings.executed, self.n_cores)
        self.resources.enter_context(closing(envs))
        self.collector = Collector(
            self.policy, envs, n_envs, cfg.seed, cfg.objective.kl_penalty, cfg.train.use_bc_loss
        )
        assert self.evaluator is not None
        self.base_score = self.evaluator.score(self.policy, "report", cfg.n_episodes)
        say(f"base: {describe_score(self.base_score)}")

    def run_iteration(self) -> Metrics:
        train, watch = self.cfg.train, Stopwatch()
        rollout = self.collector.collect(train.n_steps, watch)
        self.env_steps += rollout.env_steps

        rewards = rollout.reward
        if train.reward_scale_running:
            rewards = self.reward_scaler(rewards, rollout.ended)
        batch = make_batch(
            rollout,
            rewards * train.reward_scale_const,
            self.policy,
            self.critic,
            train.gamma,
            train.gae_lambda,
            self.update.piece_size,
        )
        batch.base_trace = self._base_trace(rollout)

        warming_up = self.itr < train.n_critic_warmup_itr
        actor_optimizer = None if warming_up else self.actor_optimizer
        metrics = self.update.run(batch, actor_optimizer, self.critic_optimizer)
        if not all(map(math.isfinite, metrics.values())):
            raise FloatingPointError("A PPO loss is not finite. Lower train.actor_lr.")
        metrics |= self._describe(rollout, explained_variance(batch))

        self._update_scaling(rollout)
        self._step_schedules(warming_up)
        watch.lap("update")
        return metrics | {f"time/{name}": seconds for name, seconds in watch.seconds.items()}

    def reset_actor_optimizer(self) -> None:
        """Rebuild the actor's optimiser and scheduler around its current parameters.

        The schedule keeps its place, and each parameter that is still trained its moments.
        """
        moments, schedule = self.actor_optimizer.state, self.actor_lr_scheduler.state_dict()
        self.actor_optimizer, self.actor_lr_scheduler = self._new_actor_optimizer()
        self.actor_lr_scheduler.load_state_dict(schedule)
        for name, parameter in self.policy.named_parameters():
            old = self._actor_parameters.get(name, parameter)
            if parameter.requires_grad and old in moments and old.shape == parameter.shape:
                self.actor_optimizer.state[parameter] = moments[old]
        self._actor_parameters = dict(self.policy.named_parameters())

    def _new_actor_optimizer(self) -> tuple[Optimizer, Schedule]:
        train = self.cfg.train
        optimizer = AdamW(
            self.policy.parameters(), train.actor_lr, train.actor_weight_decay, train.adam_eps
        )
        return optimizer, make_schedule(optimizer, train.actor_lr, train.actor_lr_scheduler)

    @torch.no_grad()
    def _base_trace(self, rollout: Rollout) -> torch.Tensor | None:
        """What the frozen base policy draws at the visited states."""
        if (base := self.base_policy) is None:
            return None
        every_row = torch.arange(len(rollout.features), device=self.device)
        traces = []
        for rows in every_row.split(self.update.piece_size):
            obs = {name: array[rows] for name, array in rollout.obs.items()}
            traces.append(base.explore(obs, base.draw_noise(len(rows), self.generator)).trace)
        return torch.cat(traces)

    def _update_scaling(self, rollout: Rollout) -> None:
        """Only between iterations, so that a rollout is judged under the scaling that made it."""
        if self.cfg.train.normalize_obs:
            self.critic.private.observe(rollout.obs)
            if not self.cfg.base_policy_path:
                self.policy.encoder.observe(rollout.obs)

    def _step_schedules(self, warming_up: bool) -> None:
        progress = self._progress_after(self.itr + 1)
        self.critic_lr_scheduler.step(progress)
        if not warming_up:
            self.actor_lr_scheduler.step(progress)
            self.objective.anneal(progress)
            self.policy.anneal(progress)

    def _describe(self, rollout: Rollout, explained: float | None) -> Metrics:
        if self.cfg.train.return_window is None:
            self.recent_episodes.clear()
        self.recent_episodes.extend(rollout.episodes)
        means = np.mean(self.recent_episodes, 0).tolist() if self.recent_episodes else [None, None]
        return {
            "train/return": means[0],
            **({"train/success": means[1]} if self.cfg.env.success_key else {}),
            "train/episodes": len(rollout.episodes),
            "rollout_mb": rollout.megabytes,
            "explained_variance": explained,
            "actor_lr": self.actor_optimizer.param_groups[0]["lr"],
            "critic_lr": self.critic_optimizer.param_groups[0]["lr"],
            "clip_range": self.objective.clip_ranges[-1].item(),
        }

    def progress(self) -> float:
        return self._progress_after(self.itr)

    def _progress_after(self, iterations: int) -> float:
        train = self.cfg.train
        by_steps = self.env_steps / (train.max_env_steps or math.inf)
        return max(iterations / (train.n_train_itr or math.inf), by_steps, self.time_used)

    def reached_target(self) -> bool:
        assert self.last_score is not None
        targets = {"return": self.cfg.train.target_return, "success": self.cfg.train.target_success}
        return any(
            goal is not None and self.last_score[name] >= goal for name, goal in targets.items()
        )

    def state_dict(self) -> dict[str, Any]:
        parts = (
            "critic actor_optimizer critic_optimizer actor_lr_scheduler critic_lr_scheduler "
            "reward_scaler objective collector"
        )
        return {
            **super().state_dict(),
            **{name: getattr(self, name).state_dict() for name in parts.split()},
            "base_policy": self.base_policy and self.base_policy.state_dict(),
            "base_score": self.base_score,
            "recent_episodes": list(self.recent_episodes),
            "generator": self.generator.get_state(),
        }

    def finish(self) -> dict[str, Any]:
        train, final = self.cfg.train, self.final_score()
        if self.itr == train.n_train_itr and (train.max_env_steps or train.max_seconds):
            say(f"The run ended at train.n_train_itr={self.itr}. Set it to null to go further.")
        say(f"base:  {describe_score(self.base_score)}")
        say(f"final: {describe_score(final)}")
        say(f"Trained for {self.env_steps:,} steps in {self.train_seconds:,.0f} s.")
        say(f"Learning curve: {self.folder.path / 'curve.png'}")
        self.suggest_next("eval", f"seed={self.cfg.seed + 1}", checkpoint=self.folder.path)
        counters = {"env_steps": self.env_steps, "train_seconds": self.train_seconds}
        return {"base": self.base_score, "final": final, **counters}
