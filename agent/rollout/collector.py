"""The one collector: an actor, environments and random generators in, plain data out."""

import itertools
from collections import defaultdict
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from ...model.actor import Actor
from ...model.network.encoder import Observations
from ...model.network.reuse import fixed_weights
from ...util.console import warn
from ...util.errors import RunError, UserError
from ...util.seeding import RandomState, derive_seed, generator
from ...util.stopwatch import Stopwatch
from ..env.arrays import is_tensor, library, put, take, to_device
from ..env.base import Arrays, Chunk, VectorEnv, spoiled_rows
from ..env.native import NativeEnvs
from .actors import Remembering
from .episode_log import EpisodeLog
from .grid import Grid, Storage
from .rollout import Rollout

_MOST_LOSSES = 50  # in a row, which happens only if nearly all episodes are lost
_PROBES = 64


class Collector:
    """Episodes carry on from one `collect` to the next.

    Environments usually plan together, turn by turn. In a simulator that `staggers`, each plans
    when its own chunk or episode ends, so a turn has only some of them. A rollout then holds the
    first T chunks that each begins: one that is early plays on, unrecorded, until all have theirs.
    """

    def __init__(self, actor: Actor, envs: VectorEnv, n_envs: int, seed: int) -> None:
        self.actor, self.envs, self._seed = actor, envs, seed
        self._ids = np.arange(n_envs)
        self._seeded, self._lockstep = (
            getattr(envs, "seeded", True),
            getattr(envs, "lockstep", False),
        )
        self._staggers = getattr(envs, "staggers", False)
        self._noise = generator(seed, "exploration", actor.device)
        self._episodes_started = 0
        self._return, self._success = np.zeros(n_envs), np.zeros(n_envs, bool)
        self._losses = np.zeros(n_envs, np.int64)  # episodes lost in a row
        self._log = EpisodeLog(n_envs)
        self._lent_out = False
        self.restarted: list[int] = []  # environments whose episodes a resume could not go on with
        self._begin_all()

    def _begin_all(self) -> None:
        # The environments that plan next, and what they see.
        self._ready, self._obs = self._ids, self._begin(self._ids, afresh=True)

    def _begin(self, ids: np.ndarray, afresh: bool = False) -> Arrays:
        n_seeds = len(ids) if self._seeded else int(afresh)
        numbers = range(self._episodes_started, self._episodes_started + n_seeds)
        seeds = [derive_seed(self._seed, "training", number) for number in numbers]
        self._episodes_started += len(ids)
        self._return[ids], self._success[ids] = 0.0, False
        if not self._lockstep:
            self._log.begin(ids, seeds)
        obs = self.envs.reset(ids, seeds)
        if (bad := spoiled_rows(obs)).any():
            self._lose(ids[bad])
            for name, first in self._begin(ids[bad]).items():
                obs[name][bad] = first
        return obs

    def lend(self) -> None:
        """Someone else uses the environments, so the next rollout begins new episodes."""
        if not self._lent_out and not self._lockstep and self._log.is_empty:
            self._episodes_started -= len(self._ids)  # their seeds are still unused
        self._lent_out = True

    def _restart(self, places: np.ndarray) -> None:
        """New episodes for these of the environments that are ready."""
        for name, first in self._begin(self._ready[places]).items():
            put(self._obs[name], places, first)

    def _lose(self, ids: np.ndarray) -> None:
        self._losses[ids] += 1
        if self._losses.max() >= _MOST_LOSSES:
            raise RunError(
                f"One environment lost {_MOST_LOSSES} episodes in a row to NaN or infinity, in an "
                "observation or a reward, or to a crash. None reached the weights. Fix the task."
            )

    def _joined(self, parts: list[Arrays]) -> Observations:
        join = library(next(iter(self._obs.values()))).concatenate
        joined = {name: join([part[name] for part in parts]) for name in self._obs}
        return as_tensors(joined, self.actor.device)

    @fixed_weights()
    def collect(self, n_steps: int, watch: Stopwatch, keep_images: bool = False) -> Rollout:
        """`n_steps` transitions in each environment. `watch` is charged with the time."""
        if self._lent_out:
            self._begin_all()
        self._lent_out, actor, n_envs = False, self.actor, len(self._ids)
        kept = [name for name in self._obs if keep_images or name not in actor.spaces.images]
        grid = Grid(n_steps, n_envs, self._staggers)
        seen, executed, recorded = (Storage(grid) for _ in range(3))
        reward = np.zeros(grid.n_places)
        terminated, ended, first_success, invalid = np.zeros((4, grid.n_places), bool)
        final_rows, final_obs, probe_obs, env_steps = [], [], [], 0
        episodes: list[tuple[float, bool]] = []
        probed = _spread(n_steps, n_envs)
        for turn in itertools.count():
            if probes := probed.get(turn):
                probe_obs.append(_rows_of(self._obs, np.array(probes) % len(self._ready)))
            with torch.inference_mode():
                obs = as_tensors(self._obs, actor.device)
                chunks, record = self._plan(obs)
                places = grid.begin(self._ready, actor.device)
                seen.put(places, {name: obs[name] for name in kept})
                executed.put(places, {"actions": chunks})
                recorded.put(places, record)
                on_host = not is_tensor(next(iter(self._obs.values())))
                actions = chunks.cpu().numpy() if on_host else chunks
            watch.lap("sampling")

            chunk = self._play(actions)
            who, rows = grid.finish(self._ready)
            stuck = False if chunk.stuck is None else chunk.stuck
            lost = chunk.invalid() | stuck
            stopped = chunk.terminated | lost
            ends = stopped | chunk.truncated
            reward[rows], invalid[rows] = np.where(lost, 0, chunk.reward), lost
            terminated[rows], ended[rows] = stopped, ends
            env_steps += int(chunk.steps.sum())
            self._return[who] += np.where(lost, 0, chunk.score)
            first_success[rows] = chunk.success & ~self._success[who]
            self._success[who] |= chunk.success
            self._obs, over = chunk.obs, (ends > stuck).nonzero()[0]
            if len(over) or turn >= n_steps - 1:
                final, its_rows = grid.finals(self._ready, ends, lost)
                final_rows.append(its_rows)
                final_obs.append(_rows_of(chunk.obs, final))
            if len(over):
                episodes += self._count_ends(self._ready[over], lost[over])
                self._restart(over)
            watch.lap("simulator")
            if grid.is_full:
                break

        order = np.argsort(its_rows := np.concatenate(final_rows))
        return Rollout(
            seen.rows(),
            executed.rows()["actions"],
            recorded.rows(),
            grid.shaped(reward),
            grid.shaped(terminated),
            grid.shaped(ended),
            grid.shaped(first_success),
            grid.shaped(invalid),
            its_rows[order],
            _rows_of(self._joined(final_obs), order) if self._staggers else self._joined(final_obs),
            self._joined(probe_obs),
            env_steps,
            episodes,
            grid.overran(),
        )

    def _plan(self, obs: Observations) -> tuple[Tensor, dict[str, Tensor]]:
        actor, ids = self.actor, self._ready
        if isinstance(actor, Remembering):
            actor.rows = None if len(ids) == len(self._ids) else to_device(ids, actor.device)
        chunks, record = actor.plan_and_record(obs, actor.draw_noise(len(ids), self._noise))
        return chunks[:, : actor.act_steps], record

    def _play(self, actions: Any) -> Chunk:
        """The chunks that finish next. Their environments are then the ones that are ready."""
        if self._staggers:
            self._ready, chunk = cast(NativeEnvs, self.envs).step_until_free(self._ready, actions)
            return chunk
        if not self._lockstep:
            self._log.add(actions)
        return self.envs.step(self._ready, actions)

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
            "episodes": self._log.state_dict({} if self._lockstep else self._obs),
            "lent_out": self._lent_out,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        RandomState(self._noise).load_state_dict(state["noise"])
        self._episodes_started = state["episodes_started"]
        self._return[:], self._success[:] = state["return"], state["success"]
        self._log.load_state_dict(state["episodes"])
        self._lent_out = state.get("lent_out", False)
        if self._lockstep or self._lent_out:  # copies that step together cannot catch up singly
            if not self._lent_out:
                warn("On resuming, unfinished episodes restart, as always in a batched simulator.")
            self._lent_out, self.restarted = True, self._ids.tolist()
            return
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
                f"On resuming, {len(diverged)} of {len(self._ids)} episodes restart, because "
                "replaying their seeds and actions did not reproduce them."
            )
            self._restart(diverged)
            self.restarted = diverged.tolist()


def as_tensors(obs: Arrays, device: torch.device) -> Observations:
    return {name: to_device(array, device) for name, array in obs.items()}


def _rows_of(obs: Arrays, rows: np.ndarray) -> Arrays:
    return {name: take(array, rows) for name, array in obs.items()}


def _spread(n_steps: int, n_envs: int) -> dict[int, list[int]]:
    """The environments to probe at each step: evenly over time, and each in its turn."""
    count, envs = min(_PROBES, n_steps * n_envs), defaultdict(list)
    for index in range(count):
        envs[index * n_steps // count].append(index % n_envs)
    return envs
