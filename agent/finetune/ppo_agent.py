"""The finetune and ppo jobs: PPO from a pretrained policy, or from scratch."""

import copy
import time
from collections.abc import Iterable
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor
from torch.optim import Optimizer

from ...model.critic import Critic
from ...model.policy.base import Policy
from ...model.spaces import Spaces
from ...util.checkpoint import read_checkpoint
from ...util.console import say
from ...util.optimizer import AdamW, forget_momentum, restore_moments
from ...util.reward_scaling import RunningRewardScaler
from ...util.scheduler import Schedule
from ...util.seeding import generator, restore_generator, seeded_init
from ...util.stopwatch import Stopwatch
from ..autotune.calibration import calibrate
from ..autotune.settle import settle
from ..autotune.step_size import UpdateGauge
from ..autotune.tuner import Tuner
from ..config.finetune import PPOConfig
from ..config.idle_keys import warn_of_idle_keys
from ..env.base import View
from ..env.make import describe_env
from ..env.vector import make_vector_env
from ..eval.score import describe_score
from ..new_policy import policy_for_task
from ..policy_file import read_policy_for_task
from ..train_agent import Metrics, TrainAgent
from .advantage import Batch, Estimator, explained_variance, gae_estimator, make_batch
from .objective import Objective
from .rollout import Collector, Rollout, draw_traces
from .schedule import make_schedule
from .tally import EpisodeTally
from .update import PPOUpdate

_OPTIMIZERS = ("actor_optimizer", "critic_optimizer")
_PARTS = (
    "critic",
    "actor_lr_scheduler",
    "critic_lr_scheduler",
    "reward_scaler",
    "objective",
    "collector",
    "tally",
    "tuner",
)


class TrainPPOAgent(TrainAgent):
    cfg: PPOConfig
    evaluates_first = True
    on_policy = True  # each rollout comes from the very weights that learn from it

    def __init__(self, cfg: PPOConfig) -> None:
        super().__init__(cfg)
        self.label = "finetune" if cfg.base_policy_path else "ppo"
        task = describe_env(cfg.env)
        cfg, auto = settle(cfg)
        self.cfg, train, self.tuner = cfg, cfg.train, Tuner(cfg, auto)
        warn_of_idle_keys(cfg)
        self.policy = self._starting_policy(task)
        with seeded_init(cfg.seed, "critic"):
            self.critic = Critic(
                self.policy.encoder.n_features, task, cfg.policy.cond_steps, cfg.critic
            )
        self.place(self.policy)
        self.place(self.critic)
        self.base_policy = copy.deepcopy(self.policy) if train.use_bc_loss else None

        self.actor_optimizer, self.actor_lr_scheduler = self._new_actor_optimizer()
        self._actor_parameters = dict(self.policy.named_parameters())
        self.critic_optimizer = self.new_optimizer(
            self.critic.parameters(), train.critic_lr, train.critic_weight_decay
        )
        self.critic_lr_scheduler = make_schedule(
            self.critic_optimizer, train.critic_lr, train.critic_lr_scheduler
        )
        self.reward_scaler = RunningRewardScaler(cfg.env.n_envs, train.gamma)
        self.objective = Objective(cfg.objective, self.policy, train.norm_adv)
        self.generator = generator(cfg.seed, "update", self.device)
        self.update = PPOUpdate(self.policy, self.critic, self.objective, train, self.generator)
        self.tally = EpisodeTally(train.return_window, cfg.env.success_key is not None)
        self._first_times: Metrics = {}

    def _starting_policy(self, task: Spaces) -> Policy:
        cfg = copy.deepcopy(self.cfg)  # a policy settles some of its settings as it is trained
        if cfg.base_policy_path:
            resumes = cfg.resume and self.folder.last.exists()  # then the base may be gone
            source = str(self.folder.last) if resumes else cfg.base_policy_path
            policy = read_policy_for_task(source, cfg, task)
        else:
            policy = policy_for_task(cfg, task)
        policy.begin_finetuning()
        policy.reset_noise()
        return policy

    @property
    def view(self) -> View:
        keys = dict.fromkeys([*self.policy.spaces.obs, *self.cfg.critic.obs_keys])
        return View(list(keys), self.policy.settings.cond_steps)

    @property
    def evaluation_steers(self) -> bool:
        return self.cfg.train.guard

    def start(self) -> None:
        super().start()
        self.collector = self.open_collector()

    def open_collector(self) -> Any:
        cfg, n_envs = self.cfg, self.cfg.env.n_envs
        executed = self.policy.settings.executed
        envs = make_vector_env(cfg.env, self.view, n_envs, executed, self.n_cores)
        self.resources.enter_context(closing(envs))
        return Collector(
            self.policy, envs, n_envs, cfg.seed, cfg.objective.kl_penalty, cfg.train.use_bc_loss
        )

    def before_training(self) -> None:
        self.base_score = self.score("report", self.cfg.n_episodes)
        say(f"base: {describe_score(self.base_score)}")
        self.film("before", self.policy)
        self.tuner.announce()
        began = time.perf_counter()
        super().before_training()
        if calibrates := "noise_std" in self.tuner.auto:
            self.calibrate_noise()
        if calibrates or self.evaluation_steers:
            self.train_seconds = time.perf_counter() - began
            self._first_times = {"time/calibration": self.train_seconds}

    def calibrate_noise(self) -> None:
        assert self.evaluator is not None and self.last_score is not None
        n_episodes = self.cfg.train.val_episodes
        score = partial(self.evaluator.score, stream="selection", n_episodes=n_episodes)
        with seeded_init(self.cfg.seed, "noise"):
            calibrate(self.policy, self.last_score, score)
        for policy in self._policies():
            policy.load_state_dict(self.policy.state_dict())
        self._set_noise(self.policy.settings.noise_std)
        self.save(self.folder.best, score=self.best_score)  # a rollback needs the chosen noise

    def _set_noise(self, std: float) -> None:
        self.cfg.policy.noise_std = std  # type: ignore[attr-defined]
        for policy in self._policies():
            policy.set_noise(std)

    def _policies(self) -> list[Policy]:
        """The trained one, and each copy that must explore as it does."""
        return [self.policy, *([self.base_policy] if self.base_policy else [])]

    def run_iteration(self) -> Metrics:
        train, watch = self.cfg.train, Stopwatch()
        rollout = self.collector.collect(train.n_steps, watch)
        rewards = self._take_in(rollout)
        estimate = gae_estimator(train.gamma, train.gae_lambda)
        metrics = self._learn(rollout, rewards, estimate) | self._describe()
        self._update_scaling(rollout)
        self._step_schedules()
        watch.lap("update")
        return metrics | {f"time/{name}": seconds for name, seconds in watch.seconds.items()}

    def _take_in(self, rollout: Rollout, envs: slice = slice(None)) -> np.ndarray:
        """Count new experience from the environments `envs`, and scale its rewards [T, E]."""
        self.tuner.symptoms.see_rollout(rollout)
        self.env_steps += rollout.env_steps
        self.tally.add(rollout)
        rewards = rollout.reward
        if self.cfg.train.reward_scale_running:
            rewards = self.reward_scaler(rewards, rollout.ended, envs)
        return rewards * self.cfg.train.reward_scale_const

    def _learn(self, rollout: Rollout, rewards: np.ndarray, estimate: Estimator) -> Metrics:
        piece_size = self.update.piece_size
        batch = make_batch(rollout, rewards, self.policy, self.critic, estimate, piece_size)
        if not len(batch.values):
            return {}
        if self.base_policy:
            batch.base_trace = draw_traces(self.base_policy, batch.obs, self.generator, piece_size)
        if self.itr == 0 and self.cfg.base_policy_path:
            self.tuner.symptoms.see_first_observations(rollout, self.policy.encoder)
        explained = explained_variance(batch)
        self.tuner.before_update(self.itr, explained)
        if self.warming_up:
            metrics = self.update.run(batch, None, self.critic_optimizer)
        else:
            metrics = self._update_actor(batch, rollout)
        if self.on_policy:
            self.tuner.symptoms.see_first_ratio(metrics["first_ratio_error"])
        return metrics | {"rollout_mb": rollout.megabytes, "explained_variance": explained}

    def _update_actor(self, batch: Batch, rollout: Rollout) -> Metrics:
        """And the critic. With `actor_lr=auto`, this update's size sets the next one's rate."""
        if "actor_lr" not in self.tuner.auto:
            return self.update.run(batch, self.actor_optimizer, self.critic_optimizer)
        gauge = UpdateGauge(self.update, rollout.glimpses)
        metrics = self.update.run(batch, self.actor_optimizer, self.critic_optimizer)
        metrics |= gauge.read(batch, metrics["approx_kl"])
        self.tuner.steer(self.actor_lr_scheduler, metrics["update_size"])
        return metrics

    @property
    def warming_up(self) -> bool:
        return self.tuner.holds_actor or self.itr < self.cfg.train.n_critic_warmup_itr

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

    def new_optimizer(self, parameters: Iterable[Tensor], lr: float, decay: float) -> Optimizer:
        return AdamW(parameters, lr, decay, self.cfg.train.adam_eps)

    def _new_actor_optimizer(self) -> tuple[Optimizer, Schedule]:
        train = self.cfg.train
        optimizer = self.new_optimizer(
            self.policy.parameters(), train.actor_lr, train.actor_weight_decay
        )
        schedule = make_schedule(optimizer, train.actor_lr, train.actor_lr_scheduler)
        schedule.rescale(self.tuner.lr_scale)
        return optimizer, schedule

    def _update_scaling(self, rollout: Rollout) -> None:
        """Only between iterations, so that a rollout is judged under the scaling that made it."""
        if self.cfg.train.normalize_obs:
            self.critic.private.observe(rollout.obs)
        if self._scales_observations:
            self.policy.encoder.observe(rollout.obs)

    @property
    def _scales_observations(self) -> bool:
        """A base policy keeps the scaling of its dataset."""
        return self.cfg.train.normalize_obs and not self.cfg.base_policy_path

    def _step_schedules(self) -> None:
        progress = self._progress_after(self.itr + 1)
        self.critic_lr_scheduler.step(progress)
        if not self.warming_up:
            self.actor_lr_scheduler.step(progress)
            self._anneal(progress)

    def _anneal(self, progress: float) -> None:
        self.objective.anneal(progress)
        self.policy.anneal(progress)

    def _describe(self) -> Metrics:
        """The episodes since the last call, and where the schedules stand."""
        times, self._first_times = self._first_times, {}
        return {
            **self.tally.report(),
            "actor_lr": self.actor_optimizer.param_groups[0]["lr"],
            "critic_lr": self.critic_optimizer.param_groups[0]["lr"],
            "clip_range": self.objective.clip_ranges[-1].item(),
            "warming_up": int(self.warming_up),
            **times,
        }

    def evaluate(self) -> Metrics:
        metrics, train, guard = super().evaluate(), self.cfg.train, self.tuner.guard
        if not train.guard or self.itr == 0:
            return metrics
        assert self.best_score is not None and self.last_score is not None
        if self.itr % train.val_freq == 0:  # not at the extra evaluation that ends a run
            if fall := guard.judge(self.best_score, self.last_score):
                self.roll_back()
                self.tuner.after_rollback(fall, self.itr)
            self.actor_lr_scheduler.rescale(self.tuner.lr_scale)
        return metrics | {"rollbacks": guard.rollbacks}

    def roll_back(self) -> None:
        """Go on from best.pt's weights."""
        self.restore(read_checkpoint(self.folder.best))
        forget_momentum(self.actor_optimizer)

    def reached_target(self) -> bool:
        assert self.last_score is not None
        targets = {"return": self.cfg.train.target_return, "success": self.cfg.train.target_success}
        return any(
            goal is not None and self.last_score[name] >= goal for name, goal in targets.items()
        )

    def state_dict(self) -> dict[str, Any]:
        return {
            **super().state_dict(),
            **{name: getattr(self, name).state_dict() for name in _OPTIMIZERS + _PARTS},
            "base_policy": self.base_policy and self.base_policy.state_dict(),
            "base_score": self.base_score,
            "noise_std": getattr(self.policy.settings, "noise_std", None),
            "generator": self.generator.get_state(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for name in _OPTIMIZERS:
            restore_moments(getattr(self, name), state[name])
        for name in _PARTS:
            getattr(self, name).load_state_dict(state[name])
        if self.base_policy:
            self.base_policy.load_state_dict(state["base_policy"])
        self.base_score = state["base_score"]
        restore_generator(self.generator, state["generator"])
        if "noise_std" in self.tuner.auto:
            self._set_noise(state["noise_std"])
        self.actor_lr_scheduler.rescale(self.tuner.lr_scale)
        self._anneal(self.actor_lr_scheduler.progress)

    def finish(self) -> dict[str, Any]:
        train, final = self.cfg.train, self.final_score()
        self.tuner.symptoms.see_end()
        if self.itr == train.n_train_itr and (train.max_env_steps or train.max_seconds):
            say(f"The run ended at train.n_train_itr={self.itr}. Set it to null to go further.")
        say(f"base:  {describe_score(self.base_score)}")
        say(f"final: {describe_score(final)}")
        say(f"Trained for {self.env_steps:,} steps in {self.train_seconds:,.0f} s.")
        say(f"Learning curve: {self.folder.path / 'curve.png'}")
        self.suggest_next("eval", f"seed={self.cfg.seed + 1}", checkpoint=self.folder.path)
        counters = {"env_steps": self.env_steps, "train_seconds": self.train_seconds}
        return {"base": self.base_score, "final": final, **counters, **self.tuner.summary()}
