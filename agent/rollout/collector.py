"""The one collector: an actor, environments and random generators in, plain data out."""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...model.actor import Actor
from ...model.network.encoder import Observations
from ...util.console import warn
from ...util.errors import RunError, UserError
from ...util.seeding import RandomState, derive_seed, generator
from ...util.stopwatch import Stopwatch
from ..env.base import Arrays, VectorEnv, finite_rows
from .episode_log import EpisodeLog
from .rollout import Rollout

_MOST_LOSSES = 50  # in a row, which happens only if nearly all episodes are lost
_PROBES = 64


class Collector:
    """Episodes carry on from one `collect` to the next."""

    def __init__(self, actor: Actor, envs: VectorEnv, n_envs: int, seed: int) -> None:
        self.actor, self.envs, self._seed = actor, envs, seed
        self._ids = np.arange(n_envs)
        self._noise = generator(seed, "exploration", actor.device)
        self._episodes_started = 0
        self._return, self._success = np.zeros(n_envs), np.zeros(n_envs, bool)
        self._losses = np.zeros(n_envs, np.int64)  # episodes lost in a row
        self._log = EpisodeLog(n_envs)
        self.restarted: list[int] = []  # environments whose episodes a resume could not go on with
        self._obs = self._begin(self._ids)

    def _begin(self, ids: np.ndarray) -> Arrays:
        numbers = range(self._episodes_started, self._episodes_started + len(ids))
        seeds = [derive_seed(self._seed, "training", number) for number in numbers]
        self._episodes_started += len(ids)
        self._return[ids], self._success[ids] = 0.0, False
        self._log.begin(ids, seeds)
        obs = self.envs.reset(ids, seeds)
        if (bad := ~finite_rows(obs)).any():
            self._lose(ids[bad])
            for name, first in self._begin(ids[bad]).items():
                obs[name][bad] = first
        return obs

    def begin_again(self) -> None:
        """For one environment that was lent out between episodes: reset it with the same seed."""
        self._episodes_started -= 1
        self._restart(self._ids)

    def _restart(self, ids: np.ndarray) -> None:
        for name, first in self._begin(ids).items():
            self._obs[name][ids] = first

    def _lose(self, ids: np.ndarray) -> None:
        self._losses[ids] += 1
        if self._losses.max() >= _MOST_LOSSES:
            raise RunError(
                f"One environment lost {_MOST_LOSSES} episodes in a row to NaN or infinity, in an "
                "observation or a reward, or to a crash. None reached the weights. Fix the task."
            )

    def _tensors(self, obs: Arrays) -> Observations:
        return as_tensors(obs, self.actor.device)

    def _joined(self, parts: list[Arrays]) -> Observations:
        return self._tensors(
            {name: np.concatenate([part[name] for part in parts]) for name in self._obs}
        )

    def collect(self, n_steps: int, watch: Stopwatch, keep_images: bool = False) -> Rollout:
        """`n_steps` transitions in each environment. `watch` is charged with the time."""
        actor, n_envs = self.actor, len(self._ids)
        kept = [name for name in self._obs if keep_images or name not in actor.spaces.images]
        seen, executed, recorded = (_Storage(n_steps) for _ in range(3))
        reward = np.zeros((n_steps, n_envs))
        terminated, ended, first_success, invalid = np.zeros((4, n_steps, n_envs), bool)
        final_rows, final_obs, probe_obs, env_steps = [], [], [], 0
        episodes: list[tuple[float, bool]] = []
        probed = _spread(n_steps, n_envs)
        for t in range(n_steps):
            if rows := probed.get(t):
                probe_obs.append({name: array[rows] for name, array in self._obs.items()})
            with torch.inference_mode():
                obs = self._tensors(self._obs)
                chunks, record = actor.plan_and_record(obs, actor.draw_noise(n_envs, self._noise))
                chunks = chunks[:, : actor.act_steps]
                seen.put(t, {name: obs[name] for name in kept})
                executed.put(t, {"actions": chunks})
                recorded.put(t, record)
                actions = chunks.cpu().numpy()
            watch.lap("sampling")

            chunk = self.envs.step(self._ids, actions)
            self._log.add(actions)
            stuck = np.zeros(n_envs, bool) if chunk.stuck is None else chunk.stuck
            invalid[t] = chunk.invalid() | stuck
            reward[t] = np.where(invalid[t], 0, chunk.reward)
            terminated[t] = chunk.terminated | invalid[t]
            ended[t] = terminated[t] | chunk.truncated
            env_steps += int(chunk.steps.sum())
            self._return += np.where(invalid[t], 0, chunk.score)
            first_success[t] = chunk.success & ~self._success
            self._success |= chunk.success
            self._obs, over, last = chunk.obs, (ended[t] & ~stuck).nonzero()[0], t == n_steps - 1
            if last or len(over):
                final = ((ended[t] | last) & ~invalid[t]).nonzero()[0]
                final_rows.append(t * n_envs + final)
                final_obs.append({name: array[final] for name, array in chunk.obs.items()})
            if len(over):
                episodes += self._count_ends(over, invalid[t, over])
                self._restart(over)
            watch.lap("simulator")

        return Rollout(
            seen.rows(),
            executed.rows()["actions"],
            recorded.rows(),
            reward,
            terminated,
            ended,
            first_success,
            invalid,
            np.concatenate(final_rows),
            self._joined(final_obs),
            self._joined(probe_obs),
            env_steps,
            episodes,
        )

    def _count_ends(self, ids: np.ndarray, lost: np.ndarray) -> list[tuple[float, bool]]:
        self._losses[ids[~lost]] = 0
        if lost.any():
            self._return[ids[lost]], self._success[ids[lost]] = np.nan, False
            self._lose(ids[lost])
        return list(zip(self._return[ids].tolist(), self._success[ids].tolist(), strict=True))

    def state_dict(self) -> dict[str, Any]:
        return {
            "noise": self._noise.get_state(),
            "episodes_started": self._episodes_started,
            "return": self._return.tolist(),
            "success": self._success.tolist(),
            "episodes": self._log.state_dict(self._obs),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        RandomState(self._noise).load_state_dict(state["noise"])
        self._episodes_started = state["episodes_started"]
        self._return[:], self._success[:] = state["return"], state["success"]
        self._log.load_state_dict(state["episodes"])
        try:
            self._obs, diverged = self._log.replay(self.envs, state["episodes"]["fingerprints"])
        except (UserError, RunError):
            raise
        except Exception as error:  # or it would be taken for a damaged checkpoint
            raise RunError(
                f"The simulator raised {error!r} while it played the running episodes again. "
                "The checkpoint is whole: fix the task, and resume."
            ) from error
        if len(diverged):
            warn(
                f"{len(diverged)} of {len(self._ids)} episodes restart: the simulator did not "
                "repeat them from their seeds and actions."
            )
            self._restart(diverged)
            self.restarted = diverged.tolist()


def as_tensors(obs: Arrays, device: torch.device) -> Observations:
    return {name: torch.from_numpy(array).to(device) for name, array in obs.items()}


def _spread(n_steps: int, n_envs: int) -> dict[int, list[int]]:
    """The environments to probe at each step: evenly over time, and each in its turn."""
    count, envs = min(_PROBES, n_steps * n_envs), defaultdict(list)
    for index in range(count):
        envs[index * n_steps // count].append(index % n_envs)
    return envs


class _Storage:
    """Columns [T, E, ...], allocated once on the first step's device so that none is copied."""

    def __init__(self, n_steps: int) -> None:
        self._n_steps = n_steps
        self._columns: dict[str, Tensor] = {}

    def put(self, t: int, values: dict[str, Tensor]) -> None:
        for name, value in values.items():
            if t == 0:
                self._columns[name] = value.new_empty(self._n_steps, *value.shape)
            self._columns[name][t] = value

    def rows(self) -> dict[str, Tensor]:
        return {name: column.flatten(0, 1) for name, column in self._columns.items()}
