"""The appo job: PPO's update, fed by Ray workers whose weights are a little old."""

import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from ...model.policy.base import Policy
from ...model.policy.build import pack_policy
from ...util.kl_controller import PeriodicKLController
from ...util.state import Parts
from ...util.stopwatch import Stopwatch
from ..env.config import EnvConfig
from ..env.make import task_spec
from ..eval.guard import Fall
from ..finetune.advantage import gae_estimator
from ..finetune.learner import PPOLearner
from ..finetune.objective import Objective
from ..loop import Metrics
from ..rollout.rollout import Rollout
from .buffers import MinibatchBuffer, Replay
from .cluster import connected
from .config import APPOConfig
from .fragment import Fragment, Weights, changing_tensors, join
from .pool import WorkerPool
from .target import TargetNetwork, encode
from .vtrace import old_log_prob, plain_returns, truncated, vtrace_estimator
from .worker import Setup


class Experience(NamedTuple):
    """Fragments side by side, with scaled rewards."""

    rollout: Rollout
    chain_log_prob: np.ndarray  # [T, E]
    version: float  # the mean over the fragments


class TrainAPPOAgent(PPOLearner):
    cfg: APPOConfig
    label = "appo"

    def __init__(self, cfg: APPOConfig) -> None:
        self.kl_controller = PeriodicKLController(cfg.train.kl_coeff, cfg.train.kl_target)
        super().__init__(cfg)
        train = self.cfg.train
        self.n_updates = 0
        period = train.num_sgd_iter * train.minibatch_buffer_size
        self.target = TargetNetwork(self.policy, period, self.update.micro_batch_size)
        slots = train.replay_buffer_num_slots
        self.replay = Replay[Fragment](train.replay_proportion, slots, self.generator)
        self.buffer = MinibatchBuffer[Experience](train.minibatch_buffer_size, train.num_sgd_iter)
        self._watch = Stopwatch()
        self._seen: dict[str, list[float]] = defaultdict(list)  # in this iteration

    @property
    def own_task(self) -> EnvConfig:
        """`env.n_envs` is each worker's, and does not limit evaluation."""
        return replace(self.cfg.env, n_envs=max(2, self.cfg.env.n_envs))

    def new_objective(self) -> Objective:
        train = self.cfg.train
        keys = replace(self.cfg.objective, kl_penalty=train.use_kl_loss, kl_cutoff_coef=0)
        return Objective(keys, self.policy, train.norm_adv, train.ent_coef, self.kl_controller)

    def new_optimizer(self, parameters: Iterable[Tensor], lr: float, decay: float) -> Optimizer:
        train = self.cfg.train
        if train.optimizer == "adam":
            return super().new_optimizer(parameters, lr, decay)
        trained = [parameter for parameter in parameters if parameter.requires_grad]
        return torch.optim.RMSprop(
            trained, lr, train.rmsprop_decay, train.rmsprop_epsilon, decay, train.rmsprop_momentum
        )

    def start(self) -> None:
        super().start()
        self.workers = self.open_workers()

    def open_workers(self) -> WorkerPool:
        cfg = self.cfg
        if cfg.ray.address is None and cfg.n_threads is None:  # the workers have the other cores
            spare = max(1, self.n_cores - cfg.ray.n_workers)
            torch.set_num_threads(min(spare, torch.get_num_threads()))
        ray = self.resources.enter_context(connected(cfg.ray))
        return self.resources.enter_context(closing(WorkerPool(ray, cfg)))

    def run_iteration(self) -> Metrics:
        if not self.workers.sampling:  # not before now, when a resumed run has its weights
            self._broadcast()
            self.workers.begin(self._worker_setup())
        self._watch, self._seen = Stopwatch(), defaultdict(list)
        end = time.perf_counter() + self.cfg.train.min_time_s_per_iteration
        while (experience := self.buffer.next(self._fetch)) is not None:
            self.set_learning_rates()
            self._note(**self._update(experience))
            self._after_update()
            self._watch.lap("update")
            if time.perf_counter() >= end or self.progress() >= 1 or self.stop_requested:
                break
        metrics = self._summary() | self.iteration_metrics()
        self.step_schedules()
        return metrics

    def _fetch(self) -> Experience | None:
        """The next batch of the queue; None if the run must end before one comes."""
        self._note(queue_depth=self.workers.queue.qsize())
        fragments = self.workers.next_batch(lambda: self.stop_requested or self.time_used >= 1)
        self._watch.lap("waiting")
        if fragments is None:
            return None
        n_envs = self.cfg.env.n_envs
        for fragment in fragments:
            envs = slice(fragment.worker * n_envs, (fragment.worker + 1) * n_envs)
            fragment.rollout.reward = self.training_rewards(join([fragment], self.device), envs)
            self._note(**{"time/fragment": fragment.busy_seconds, "idle": fragment.idle_seconds})
        fragments = self.replay.mix(fragments)
        rollout = join(fragments, self.device)
        self.update_obs_scaling(rollout)
        chain = np.hstack([fragment.chain_log_prob for fragment in fragments])
        return Experience(rollout, chain, float(np.mean([each.version for each in fragments])))

    def _update(self, experience: Experience) -> Metrics:
        train, rollout = self.cfg.train, experience.rollout
        if self._encoding_moves:
            features = encode(self.policy, rollout, self.update.micro_batch_size)
            rollout = replace(rollout, recorded={**rollout.recorded, "features": features})
        self._note(policy_lag=self.n_updates - experience.version)
        if not train.vtrace:
            estimate = gae_estimator(train.gamma, train.gae_lambda)
            if not train.use_gae:
                estimate = plain_returns(train.gamma, train.use_critic)
            return self.learn(rollout, rollout.reward, estimate)

        log_prob, params, chain = self.target.evaluate(rollout)
        shape, behaviour = rollout.reward.shape, rollout.recorded["log_prob"]
        log_weights = {
            "mean": (log_prob - behaviour).mean(1).cpu().numpy().reshape(shape),
            "chain": chain.cpu().numpy().reshape(shape) - experience.chain_log_prob,
        }
        used = log_weights[train.importance_weight]
        self._note(
            importance_weight=truncated(used).mean(),
            importance_log_std=used.std(),
            chain_importance_weight=truncated(log_weights["chain"]).mean(),
        )
        old = {"log_prob": old_log_prob(log_prob, behaviour)}
        old |= {"params": params} if train.use_kl_loss else {}
        return self.learn(
            replace(rollout, recorded=rollout.recorded | old),
            rollout.reward,
            vtrace_estimator(used, train.gamma, train.gae_lambda, train.norm_adv),
        )

    @property
    def _encoding_moves(self) -> bool:
        """Whether a worker's features are out of date by the time they arrive."""
        return self.cfg.scales_observations or self.policy.encoder.learns

    def _after_update(self) -> None:
        self.n_updates += 1
        if self.n_updates % self.target.period == 0:
            self.kl_controller.adapt()
            self.target.refresh()
        if self.n_updates % self.cfg.train.broadcast_interval == 0:
            self._broadcast()

    def _broadcast(self) -> None:
        arrays = [tensor.cpu().numpy() for tensor in changing_tensors(self.policy)]
        self.workers.broadcast(Weights(self.n_updates, self.actor_lr_scheduler.progress, arrays))

    def set_learning_rates(self) -> None:
        super().set_learning_rates()
        train = self.cfg.train
        if train.entropy_coeff_schedule:
            self.objective.ent_coef = self._scheduled(train.entropy_coeff_schedule)
        if train.lr_schedule:
            lr = self._scheduled(train.lr_schedule)
            self.actor_optimizer.param_groups[0]["lr"] = lr * self.tuner.caution
            self.critic_optimizer.param_groups[0]["lr"] = lr * train.critic_lr / train.actor_lr

    def _scheduled(self, points: list[list[float]]) -> float:
        """The line through `points` [[env_steps, value], ...]. Beyond them, it is flat."""
        return float(np.interp(self.env_steps, *np.transpose(points)))

    def roll_back(self, state: dict[str, Any], fall: Fall) -> None:
        super().roll_back(state, fall)
        self.target.refresh()
        self.n_updates += 1  # workers take only weights of a new version
        self._broadcast()

    def policy_copies(self) -> list[Policy]:
        return [*super().policy_copies(), self.target.policy]

    def anneal(self, progress: float) -> None:
        super().anneal(progress)
        self.target.policy.anneal(progress)

    def _worker_setup(self) -> Setup:
        cfg, train = self.cfg, self.cfg.train
        return Setup(
            env=cfg.env,
            spec=cloudpickle.dumps(task_spec(cfg.env)),
            view=self.view,
            policy=pack_policy(self.policy),
            n_steps=train.n_steps,
            keep_params=train.use_kl_loss and not train.vtrace,
            keep_images=self.keeps_images or self._encoding_moves,
            kernel=cfg.kernel,
            python_path=[os.path.abspath(folder) for folder in sys.path],
            home=None if cfg.ray.address else os.environ.get("HOME"),
        )

    def _note(self, **values: Any) -> None:
        for name, value in values.items():
            if value is not None:
                self._seen[name].append(float(value))

    def _summary(self) -> Metrics:
        seen, seconds = self._seen, self._watch.seconds
        idle, busy = sum(seen.pop("idle", ())), sum(seen.get("time/fragment", ()))
        return {
            **{name: float(np.mean(values)) for name, values in seen.items()},
            "skipped_steps": int(sum(seen.get("skipped_steps", ()))),
            "updates": self.n_updates,
            "ent_coef": self.objective.ent_coef,
            "learner_idle": seconds["waiting"] / sum(seconds.values()),
            "worker_idle": idle / (idle + busy) if busy else None,
            "workers_replaced": self.workers.n_replaced,
            "time/update": seconds["update"],
        }

    def stateful_parts(self) -> Parts:
        return {**super().stateful_parts(), "collector": self.workers}

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "n_updates": self.n_updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.n_updates = state["n_updates"]
        self.target.refresh()
