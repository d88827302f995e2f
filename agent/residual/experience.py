"""Putting what happened into the replay buffer."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ...model.network.encoder import ObservationEncoder, Observations
from ...model.residual import ResidualPolicy
from ..env.arrays import take
from ..env.base import Arrays, Chunk, VectorEnv
from ..eval.evaluate import Stepper
from ..rollout.collector import as_tensors
from ..rollout.replay import ReplayBuffer
from ..rollout.rollout import Rollout
from .exploration import Noisy

_OTHER_STREAMS = 2**30  # where those of calibration and demonstrations are numbered from


class Experience:
    """Fills the buffer. A row holds the base's features, and never an image."""

    def __init__(
        self,
        policy: ResidualPolicy,
        private: ObservationEncoder,
        buffer: ReplayBuffer,
        generator: torch.Generator,
    ) -> None:
        self._policy, self._private, self._generator = policy, private, generator
        self._buffer, self._proposer = buffer, Noisy(policy, 1, 0.0)

    def add_rollout(self, rollout: Rollout) -> None:
        n_envs = rollout.reward.shape[1]
        envs, rows = np.arange(n_envs), self._rows(rollout.obs, rollout.recorded)
        timed_out = rollout.ended & ~rollout.terminated
        if rollout.overran is not None:  # the gap that follows is bootstrapped over, like a limit
            timed_out[-1] |= rollout.overran & ~rollout.terminated[-1]
        places = np.flatnonzero(timed_out.flat[rollout.final_rows])
        steps = rollout.final_rows[places] // n_envs
        for t, invalid in enumerate(rollout.invalid):
            now = {name: column[t * n_envs : (t + 1) * n_envs] for name, column in rows.items()}
            final = {name: take(x, places[steps == t]) for name, x in rollout.final_obs.items()}
            outcome = rollout.reward[t], rollout.first_success[t], rollout.terminated[t]
            self._add(envs, now, *outcome, timed_out[t], invalid, final)

    def add_episode(self, rows: dict[str, Tensor], reward: np.ndarray, succeeded: bool) -> None:
        """n chunks in turn. Unless success ends it, the last is only bootstrapped from."""
        last = np.arange(len(reward)) == len(reward) - 1
        rewards = np.stack([reward, last & succeeded], 1)
        self._buffer.add(
            np.full(len(reward), _OTHER_STREAMS), rows, rewards, last & succeeded, last
        )

    def stepper(self, envs: VectorEnv, actor: Noisy, count: Callable[[int], None]) -> Stepper:
        """For an evaluation of `actor` that feeds the buffer. `count` is told of its steps."""
        succeeded: set[int] = set()

        def step(ids: np.ndarray, episodes: np.ndarray, obs: Arrays, actions: np.ndarray) -> Chunk:
            device = self._policy.device
            rows = self._rows(as_tensors(obs, device), actor.last_record)
            chunk = envs.step(ids, actions)
            count(int(chunk.steps.sum()))
            first = chunk.success & ~np.isin(episodes, list(succeeded))
            succeeded.update(episodes[chunk.success].tolist())
            invalid = chunk.invalid()
            timed_out = chunk.truncated & ~chunk.terminated & ~invalid
            cut = np.flatnonzero(timed_out)
            final = as_tensors({name: take(x, cut) for name, x in chunk.obs.items()}, device)
            outcome = chunk.reward, first, chunk.terminated
            self._add(_OTHER_STREAMS + ids, rows, *outcome, timed_out, invalid, final)
            return chunk

        return step

    def _add(
        self,
        streams: np.ndarray,
        rows: dict[str, Tensor],
        reward: np.ndarray,
        first_success: np.ndarray,
        terminated: np.ndarray,
        timed_out: np.ndarray,
        invalid: np.ndarray,
        final_obs: Observations,
    ) -> None:
        """One step of n streams. `final_obs` has a row for each that `timed_out`."""
        rewards = np.where(invalid[:, None], 0, np.stack([reward, first_success], 1))
        self._buffer.add(streams, rows, rewards, terminated & ~invalid, terminated | invalid)
        if n := int(timed_out.sum()):
            no = np.zeros(n, bool)
            self._buffer.add(
                streams[timed_out], self.proposed(final_obs), np.zeros((n, 2)), no, ~no
            )

    @torch.no_grad()
    def proposed(self, obs: Observations) -> dict[str, Tensor]:
        """Rows in which the policy acts on `obs` [n, To, ...], with no added noise."""
        noise = self._proposer.draw_noise(len(next(iter(obs.values()))), self._generator)
        return self._rows(obs, self._proposer.plan_and_record(obs, noise)[1])

    def _rows(self, obs: Observations, recorded: dict[str, Tensor]) -> dict[str, Tensor]:
        return {
            **recorded,
            **({"private": self._private.state(obs)} if self._private.state_keys else {}),
        }
