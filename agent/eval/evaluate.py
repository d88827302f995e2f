"""Evaluation: a fixed list of seeded episodes, each run to its end."""

from collections.abc import Callable

import numpy as np
import torch

from ...model.actor import Actor
from ...util.console import warn
from ...util.errors import RunError
from ...util.seeding import derive_seed
from ..env.base import Arrays, Chunk, VectorEnv, View, finite_rows
from ..env.config import EnvConfig
from ..env.local import LocalEnvs, Maker
from ..env.make import task_spec, time_limit
from ..env.vector import make_vector_env
from .outcomes import Outcomes, charge_lost

# Fixed, so that a score never depends on `env.n_envs`.
_BATCH = 32
_MOST_LOST = 0.9

# Steps the environments `ids`, which are playing the numbered episodes and have just seen `obs`.
# An episode whose row is invalid is over, and may begin again.
Stepper = Callable[[np.ndarray, np.ndarray, Arrays, np.ndarray], Chunk]


class Evaluator:
    """Has environments and random streams of its own, so evaluating never changes training."""

    envs: VectorEnv

    def __init__(
        self,
        cfg: EnvConfig,
        actor: Actor,
        seed: int,
        n_cores: int,
        keys: list[str] | None = None,
        alone_in: Maker | None = None,
    ) -> None:
        """With `alone_in`, episodes are played in turn, in the one environment that it makes."""
        self._cfg, self._seed, self._batch = cfg, seed, 1 if alone_in else _BATCH
        view = View(keys or list(actor.spaces.obs), actor.cond_steps)
        if alone_in:
            self.envs = LocalEnvs(cfg, task_spec(cfg), view, alone_in)
        else:
            self.envs = make_vector_env(cfg, view, _BATCH, actor.act_steps, n_cores)

    def play(
        self, actor: Actor, stream: str, n_episodes: int, stepper: Stepper | None = None
    ) -> Outcomes:
        """`stream` names the list of episodes. Lists of different names share no seed stream."""
        played = self.run(actor, stream, n_episodes, stepper)
        if played.lost.mean() > _MOST_LOST and n_episodes < self._batch and stepper is None:
            played = self.run(actor, stream, _BATCH)  # so few may all be lost by chance
        seeds, returns, steps, _, successes, lost, _ = played
        if lost.any():
            news = (
                f"{self._cfg.name} gave NaN or infinity, crashed or hung in {lost.sum()} of "
                f"{len(lost)} evaluation episodes, such as the one with seed {seeds[lost][0]}."
            )
            if lost.mean() > _MOST_LOST:
                raise RunError(
                    f"{news} Fix the task; env.n_workers=0 steps it in this process, where a "
                    "crash shows its cause."
                )
            warn(f"{news} They count as failures.")
            returns[:] = charge_lost(returns, steps, lost, time_limit(self._cfg) or steps.max())
        successes &= ~lost
        played = Outcomes(*(column[:n_episodes] for column in played))
        return played if self._cfg.success_key else played._replace(successes=None)

    @torch.inference_mode()
    def run(
        self, actor: Actor, stream: str, n_episodes: int, stepper: Stepper | None = None
    ) -> Outcomes:
        """Play the episodes, without judging those that are lost."""
        seeds = np.array([derive_seed(self._seed, stream, number) for number in range(n_episodes)])
        counts, flags = np.zeros(n_episodes, int), np.zeros((4, n_episodes), bool)
        played = Outcomes(seeds, np.zeros(n_episodes), counts, *flags)
        self._run(actor, played, np.arange(n_episodes), stepper)
        # A crash or a hang takes a whole process's episodes. Played alone, only its cause is lost.
        for episode in np.flatnonzero(played.dropped).tolist():
            self._run(actor, played, np.array([episode]), stepper)
        return played

    def _run(
        self, actor: Actor, played: Outcomes, numbers: np.ndarray, stepper: Stepper | None
    ) -> None:
        seeds, returns, steps, terminated, successes, lost, dropped = played
        for column in played[1:]:
            column[numbers] = 0
        rngs: dict[int, np.random.Generator] = {}

        def begin(ids: np.ndarray, episodes: np.ndarray) -> Arrays:
            for index, seed in zip(ids.tolist(), seeds[episodes].tolist(), strict=True):
                rngs[index] = np.random.default_rng([seed, 1])  # not the simulator's own stream
            return self.envs.reset(ids, seeds[episodes].tolist())

        episode, waiting = np.split(numbers.copy(), [self._batch])
        ids = np.arange(len(episode))  # each is playing its `episode`
        obs = begin(ids, episode)
        while len(ids):
            if (over := ~finite_rows(obs)).any():  # from the very start
                lost[episode[over]] = True
            else:
                actions = _act(actor, obs, [rngs[index] for index in ids.tolist()])
                chunk = (
                    stepper(ids, episode, obs, actions) if stepper else self.envs.step(ids, actions)
                )
                obs, invalid = chunk.obs, chunk.invalid()
                returns[episode] += np.where(invalid, 0, chunk.score)
                steps[episode] += np.where(invalid, 0, chunk.steps)
                successes[episode] |= chunk.success
                terminated[episode], lost[episode] = chunk.terminated & ~invalid, invalid
                dropped[episode] = False if chunk.dropped is None else chunk.dropped
                over = chunk.terminated | chunk.truncated | invalid
            again, retired = np.split(np.flatnonzero(over), [len(waiting)])
            if len(again):
                episode[again], waiting = np.split(waiting, [len(again)])
                for name, first in begin(ids[again], episode[again]).items():
                    obs[name][again] = first
            if len(retired):
                ids, episode = np.delete(ids, retired), np.delete(episode, retired)
                obs = {name: np.delete(array, retired, 0) for name, array in obs.items()}

    def close(self) -> None:
        self.envs.close()


def _act(actor: Actor, obs: Arrays, rngs: list[np.random.Generator]) -> np.ndarray:
    """The raw actions to execute [n, A, Da], each row with its own episode's noise."""
    noise = np.array([rng.standard_normal(actor.noise_shape, np.float32) for rng in rngs])
    inputs = {name: torch.from_numpy(obs[name]).to(actor.device) for name in actor.spaces.obs}
    chunks = actor.plan(inputs, torch.from_numpy(noise).to(actor.device))
    return chunks[:, : actor.act_steps].cpu().numpy()
