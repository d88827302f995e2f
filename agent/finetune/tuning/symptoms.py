"""Signs that a run cannot learn, each said once and with its remedy."""

from dataclasses import dataclass, field

import numpy as np
import torch

from ....model.network.encoder import ObservationEncoder
from ....util.console import warn
from ....util.state import PlainState
from ...rollout.rollout import Rollout

_MANY_EPISODES = 100
_LONG_EPISODE = 5000  # steps
_RATIO_TOLERANCE = 0.02
_CRITIC_WINDOW, _NOTHING_EXPLAINED = 20, 0.05
_FAR = 5.0  # in half-ranges of the demonstrations, from their centre
_FAR_SHARE = 0.85  # a failing episode strays too, but it starts where the demonstrations do


@dataclass
class Symptoms(PlainState):
    said: list[str] = field(default_factory=list)  # the symptoms' names
    rewarded: bool = False  # whether any outcome has differed from any other
    rewards: list[float] = field(default_factory=list)  # the lowest and the highest, per chunk
    episodes: int = 0
    steps: int = 0
    explained_at: int = 0  # the last iteration in which the critic was not found useless

    def see_rollout(self, rollout: Rollout, n_envs: int) -> None:
        self.episodes += len(rollout.episodes)
        self.steps += rollout.env_steps
        if not self.rewarded:
            self._look_for_reward(rollout)
        if self.episodes >= _MANY_EPISODES:
            self._check_reward()
        if self.steps >= _LONG_EPISODE * n_envs:
            self._check_episodes(n_envs)

    def see_end(self, has_learned: bool, n_envs: int) -> None:
        """A run too short to be sure of these earlier is told now."""
        if self.steps:
            self._check_reward()
            self._check_episodes(n_envs)
        if not has_learned:
            self._say(
                "actor_never_learned",
                "The run ended during the critic's warm-up, so the actor never learned. Give it a "
                "larger budget, or lower train.n_critic_warmup_itr.",
            )

    def see_first_observations(self, rollout: Rollout, encoder: ObservationEncoder) -> None:
        """Only the base policy's: a better one rightly goes where no demonstration did."""
        if not encoder.state_keys or encoder.scaler.count:  # no dataset scaled it
            return
        with torch.no_grad():
            outside = encoder.scaler(encoder.state(rollout.obs)[:, -1]).abs() > _FAR  # [B, Do]
        if far := (outside.float().mean(0) > _FAR_SHARE).nonzero().flatten().tolist():
            names = encoder.transforms.names
            listed = ", ".join(names[index] for index in far[:5]) + (", ..." if far[5:] else "")
            self._say(
                "far_observations",
                f"Most observations are far outside the demonstrations' range in {listed}. Check "
                "that the task and the dataset have the same units, observation order and version: "
                "run inspect with both.",
            )

    def see_first_ratio(self, error: float) -> None:
        if error > _RATIO_TOLERANCE:
            self._say(
                "first_ratio",
                f"The first probability ratio should be 1, but differs from 1 by {error:.2g}. The "
                "policy's log-probabilities do not match how it samples actions. In a policy "
                "of your own, turn off dropout and batch norm, and make `log_prob` match `draw`; "
                "otherwise raise policy.noise_std.",
            )

    def see_critic(self, itr: int, explained: float | None) -> None:
        if not self.rewarded or explained is None or explained >= _NOTHING_EXPLAINED:
            self.explained_at = itr
        if itr - self.explained_at >= _CRITIC_WINDOW:
            self._say(
                "useless_critic",
                f"The critic's explained variance has been about zero for {_CRITIC_WINDOW} "
                "iterations, so advantages are mostly noise. If the task is not solved yet, add "
                "the observations that decide the reward to critic.obs_keys, raise env.n_envs, or "
                "lower train.critic_lr.",
            )

    def _look_for_reward(self, rollout: Rollout) -> None:
        """A chunk that the time limit cuts short earns less of a constant reward: no news."""
        whole = rollout.reward[~rollout.ended]
        seen = np.array([*self.rewards, *whole])
        self.rewards = [float(seen.min()), float(seen.max())] if len(seen) else []
        usual = self.rewards[0] if self.rewards else 0.0
        ends = rollout.ended & ~rollout.invalid
        low, high = sorted((0.0, 1.001 * usual))  # what a part of such a chunk can earn
        varies = not np.allclose(seen, usual, rtol=1e-6, atol=0)
        ends_differently = ((rollout.reward[ends] < low) | (rollout.reward[ends] > high)).any()
        lasts_differently = usual != 0 and rollout.terminated[ends].any()
        self.rewarded = bool(varies or ends_differently or lasts_differently)

    def _check_reward(self) -> None:
        if not self.rewarded:
            what = "The reward has never changed" if any(self.rewards) else "No reward was seen"
            self._say(
                "no_reward",
                f"{what} in {self.steps:,} steps, so there is nothing to learn from. If the "
                "reward is sparse, the policy must succeed at times: pretrain it longer or on "
                "more data, or raise env.max_episode_steps. Otherwise check the task's reward.",
            )

    def _check_episodes(self, n_envs: int) -> None:
        if not self.episodes:
            self._say(
                "no_episode",
                f"No training episode has finished in {self.steps // n_envs:,} steps of "
                "each environment, so train/return is empty and an episode's end was never seen. "
                "Lower env.max_episode_steps or env.n_envs, or train for longer.",
            )

    def _say(self, name: str, message: str) -> None:
        if name not in self.said:
            self.said.append(name)
            warn(message)
