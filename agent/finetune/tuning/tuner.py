"""The automatic parts of one run, as the PPO agent sees them."""

from typing import Any

from ....model.policy.base import Policy
from ....util.console import say, warn
from ....util.scheduler import Schedule
from ....util.state import Parts, load_parts, save_parts
from ...eval.guard import Fall, Guard
from ...eval.pace import Pace
from ...rollout.rollout import Rollout
from ..config import PPOConfig
from .learning_rate import LearningRateController, highest_scale
from .symptoms import Symptoms
from .trend import Trend
from .warm_up import WarmUp

_FROM_THE_TASK = ("gamma", "gae_lambda", "n_steps", "batch_size", "val_freq", "val_episodes")


class Tuner:
    """Every part is always there and saved, since a resumed run may switch any on or off."""

    def __init__(self, cfg: PPOConfig, auto: set[str], guard: Guard, policy: Policy) -> None:
        """`cfg` is settled, and `auto` names the keys that were not."""
        self._cfg, self.auto, self._policy = cfg, auto, policy
        self.learning_rate, self.warm_up, self.guard = LearningRateController(), WarmUp(), guard
        self.symptoms, self.trend, self.pace = Symptoms(), Trend(), Pace()
        self.calibrates, self.steers = "noise_std" in auto, "actor_lr" in auto
        self._asked_lr = None if self.steers else cfg.train.actor_lr

    @property
    def caution(self) -> float:
        """The share of the learning rate that the guard, and a pause in the gains, leave."""
        settling = self.trend.share if self.steers else 1.0
        return settling * (self.guard.caution if self._cfg.train.guard else 1.0)

    @property
    def lr_scale(self) -> float:
        """What multiplies the actor's schedule."""
        return self.caution * (self.learning_rate.scale if self.steers else 1.0)

    @property
    def holds_actor(self) -> bool:
        return "n_critic_warmup_itr" in self.auto and not self.warm_up.over

    def summary(self) -> dict[str, Any]:
        """For result.json, with the numbers that stand for `auto` keys by now."""
        train = self._cfg.train
        values = {f"train.{name}": getattr(train, name) for name in _FROM_THE_TASK}
        values["train.actor_lr"] = train.actor_lr * self.lr_scale
        values["objective.clip_range"] = self._cfg.objective.clip_range
        values["policy.noise_std"] = self._policy.settings.exploration_std
        auto = {key: value for key, value in values.items() if key.split(".")[1] in self.auto}
        return {"auto": auto, "rollbacks": self.guard.rollbacks, "warnings": self.symptoms.said}

    def announce(self) -> None:
        names = [name for name in _FROM_THE_TASK if name in self.auto]
        if keys := " ".join(f"train.{name}={getattr(self._cfg.train, name)}" for name in names):
            say(f"auto: {keys}, chosen from the task and the length of an action chunk.")

    def see_rollout(self, rollout: Rollout, first: bool) -> None:
        self.symptoms.see_rollout(rollout, self._cfg.n_training_envs)
        self.trend.add(rollout.episodes, self._cfg.env.success_key is not None)
        if first and self._cfg.base_policy_path:
            self.symptoms.see_first_observations(rollout, self._policy.encoder)

    def before_update(self, itr: int, explained: float | None) -> None:
        self.symptoms.see_critic(itr, explained)
        if self.holds_actor:
            self.warm_up.observe(explained, self.symptoms.rewarded)

    def steer(self, schedule: Schedule, size: float) -> None:
        """Set the actor's next learning rate, from the `update_size` that the last one gave."""
        share = self.caution * schedule.get_lr() / self._cfg.train.actor_lr
        most = highest_scale(self._policy.settings, self._cfg.objective.clip_range)
        self.learning_rate.observe(size, share, most)

    def explain_rollback(self, fall: Fall, itr: int) -> None:
        train = self._cfg.train
        if getattr(train, "lr_schedule", None):
            advice = "train.lr_schedule may be too high: lower it, or leave it out."
        elif not self.steers:
            advice = f"train.actor_lr={train.actor_lr:g} may be too high: lower it, or use auto."
        elif not self.calibrates and (noise := self._policy.settings.exploration_std):
            advice = f"policy.noise_std={noise:g} may be too high: lower it, or use auto."
        else:
            advice = (
                f"If this keeps happening, raise env.n_envs from {self._cfg.env.n_envs}, or "
                f"train.gae_lambda from {train.gae_lambda:g} towards 1."
            )
        lowered = f"with a learning rate of {train.actor_lr * self.lr_scale:.2g}"
        warn(
            f"At iteration {itr} the {fall.text}. Training rolled back to the best policy so far, "
            f"and goes on {'with smaller updates' if self.steers else lowered}. {advice}"
        )

    def damageable_parts(self) -> Parts:
        return {"learning_rate": self.learning_rate, "warm_up": self.warm_up}

    def _parts(self) -> Parts:
        watchers: Parts = {"symptoms": self.symptoms, "trend": self.trend, "pace": self.pace}
        return self.damageable_parts() | watchers

    def state_dict(self) -> dict[str, Any]:
        return {**save_parts(self._parts()), "actor_lr": self._asked_lr}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_parts(self._parts(), save_parts(self._parts()) | state)  # version 1 had fewer
        if state["actor_lr"] != self._asked_lr:  # the user has answered the guard's advice
            self.guard.caution = 1.0
