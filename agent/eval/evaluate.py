"""Evaluation: a fixed list of seeded episodes, each run to its end."""

from collections.abc import Callable

import numpy as np
import torch

from ...model.actor import Actor
from ...model.network.reuse import fixed_weights
from ...util.console import warn
from ...util.errors import RunError, UserError
from ...util.seeding import derive_seed
from ..env.arrays import Array, is_tensor, take, to_device
from ..env.base import Arrays, Chunk, Options, VectorEnv, View, spoiled_rows
from ..env.config import EnvConfig
from ..env.local import LocalEnvs, Maker
from ..env.make import is_known_to_ignore_seeds, task_spec, time_limit
from ..env.vector import has_one_instance, make_vector_env
from .outcomes import Outcomes, charge_lost

# Fixed, so that a score does not depend on `env.n_envs`, unless that is all there is.
_BATCH = 32
_MOST_LOST = 0.9
_MOST_LOST_ALONE = 8  # in a row. Where episodes are costly, an evaluation may be only one.

# Steps the environments `ids`, which are playing the numbered episodes and have just seen `obs`.
# An episode whose row is invalid is over, and may begin again.
Stepper = Callable[[np.ndarray, np.ndarray, Arrays, Array], Chunk]


class Evaluator:
    """Has random streams of its own, and environments too unless the task has one instance."""

    envs: VectorEnv
    paired: bool  # whether a seed fixes its episode, so that two policies can play the same ones

    def __init__(
        self,
        cfg: EnvConfig,
        actor: Actor,
        seed: int,
        n_cores: int,
        keys: list[str] | None = None,
        alone_in: Maker | None = None,
        on_device: bool = True,
    ) -> None:
        """With `alone_in`, episodes are played in turn, in the one environment that it makes.

        `on_device` is that of `View`.
        """
        self._cfg, self._seed = cfg, seed
        view = View(keys or list(actor.spaces.obs), actor.cond_steps, on_device)
        if alone_in:
            self._batch, self.envs = 1, LocalEnvs(cfg, task_spec(cfg), view, alone_in)
        else:
            self._batch = cfg.n_envs if has_one_instance(cfg) else _BATCH
            self.envs = make_vector_env(cfg, view, self._batch, actor.act_steps, n_cores)
        self._takes_seeds = getattr(self.envs, "seeded", True)
        self.paired = self._takes_seeds and not is_known_to_ignore_seeds(cfg)
        self._lost_in_a_row = 0
        self._starts: dict[int, np.ndarray] = {}  # of the first episode of each list, by seed

    def play(
        self,
        actor: Actor,
        stream: str,
        n_episodes: int,
        stepper: Stepper | None = None,
        *,
        seeds: list[int] | None = None,
        options: Options = None,
    ) -> Outcomes:
        """`stream` names the list of episodes. Lists of different names share no seed stream.

        `seeds` replace the stream's, and `options` go to `reset`: each has `n_episodes` entries.
        """
        played = self.run(actor, stream, n_episodes, stepper, seeds=seeds, options=options)
        ours = stepper is None and seeds is None and options is None
        if played.lost.mean() > _MOST_LOST and n_episodes < _BATCH and self._batch > 1 and ours:
            played = self.run(actor, stream, _BATCH)  # so few may all be lost by chance
        _, returns, steps, _, successes, lost, _ = played
        self._lost_in_a_row = self._lost_in_a_row + len(lost) if lost.mean() > _MOST_LOST else 0
        if lost.any():
            news = (
                f"{self._cfg.name} gave NaN or infinity, crashed or hung in {lost.sum()} of "
                f"{len(lost)} evaluation episodes, such as the one with seed "
                f"{played.seeds[lost][0]}."
            )
            if self._lost_in_a_row >= (_MOST_LOST_ALONE if self._batch == 1 else 1):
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
    @fixed_weights()
    def run(
        self,
        actor: Actor,
        stream: str,
        n_episodes: int,
        stepper: Stepper | None = None,
        *,
        seeds: list[int] | None = None,
        options: Options = None,
    ) -> Outcomes:
        """Play the episodes, without judging those that are lost."""
        if not self._takes_seeds and (seeds is not None or options is not None):
            raise UserError(
                f"{self._cfg.name} cannot start one of its copies from a seed or options of its "
                "own, so episodes cannot be chosen. Set env.n_envs=1, or leave seeds and "
                "reset_options out."
            )
        if seeds is None:
            seeds = [derive_seed(self._seed, stream, number) for number in range(n_episodes)]
        assert len(seeds) == len(options or seeds) == n_episodes
        counts, flags = np.zeros(n_episodes, int), np.zeros((4, n_episodes), bool)
        played = Outcomes(np.array(seeds), np.zeros(n_episodes), counts, *flags)
        # A batch with one seed plays in rounds, of one episode for each copy. So no copy counts for
        # more because its episodes are short, and none begins one in the middle of a chunk.
        size = n_episodes if self._takes_seeds else self._batch
        for numbers in np.split(np.arange(n_episodes), range(size, n_episodes, size)):
            self._run(actor, played, numbers, stepper, options)
        # A crash or a hang takes a whole process's episodes. Played alone, only its cause is lost.
        for episode in np.flatnonzero(played.dropped).tolist():
            self._run(actor, played, np.array([episode]), stepper, options)
        return played

    def _run(
        self,
        actor: Actor,
        played: Outcomes,
        numbers: np.ndarray,
        stepper: Stepper | None,
        options: Options,
    ) -> None:
        seeds, returns, steps, terminated, successes, lost, dropped = played
        for column in played[1:]:
            column[numbers] = 0
        rngs: dict[int, np.random.Generator] = {}

        def begin(ids: np.ndarray, episodes: np.ndarray) -> Arrays:
            for index, seed in zip(ids.tolist(), seeds[episodes].tolist(), strict=True):
                rngs[index] = np.random.default_rng([seed, 1])  # not the simulator's own stream
            given = options and [options[episode] for episode in episodes.tolist()]
            return self.envs.reset(ids, seeds[episodes].tolist(), given)

        episode, waiting = np.split(numbers.copy(), [self._batch])
        ids = np.arange(len(episode))  # each is playing its `episode`
        if not self._takes_seeds:  # copies may differ by their number, as terrains do
            ids = ids * self._batch // len(ids)
        obs = begin(ids, episode)
        if self._batch == 1 and options is None:
            self._notice_start(int(seeds[episode[0]]), obs)
        while len(ids):
            if (over := spoiled_rows(obs)).any():  # from the very start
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
                left = np.delete(np.arange(len(ids)), retired)
                ids, episode = ids[left], episode[left]
                obs = {name: take(array, left) for name, array in obs.items()}

    def _notice_start(self, seed: int, obs: Arrays) -> None:
        """A lone environment is never probed, but shows it if one seed gives two starts."""
        start = np.concatenate([[], *(x.ravel() for x in obs.values() if x.dtype.kind == "f")])
        earlier = self._starts.setdefault(seed, start)
        self.paired &= np.allclose(start, earlier, atol=1e-4, equal_nan=True)

    def close(self) -> None:
        self.envs.close()


def _act(actor: Actor, obs: Arrays, rngs: list[np.random.Generator]) -> Array:
    """The raw actions to execute [n, A, Da], each row with its own episode's noise."""
    noise = np.array([rng.standard_normal(actor.noise_shape, np.float32) for rng in rngs])
    inputs = {name: to_device(obs[name], actor.device) for name in actor.spaces.obs}
    chunks = actor.plan(inputs, to_device(noise, actor.device))[:, : actor.act_steps]
    return chunks if any(map(is_tensor, obs.values())) else chunks.cpu().numpy()
