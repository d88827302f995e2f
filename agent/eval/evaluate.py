"""Evaluation: a fixed list of seeded episodes, each run to its end."""

from collections.abc import Callable

import numpy as np
import torch

from ...model.policy.base import Policy
from ...util.errors import UserError
from ...util.seeding import derive_seed
from ..config.env import EnvConfig
from ..env.base import Arrays, Chunk, VectorEnv, View
from ..env.vector import make_vector_env
from .score import Score, make_score

# Fixed, so that a score never depends on `env.n_envs`.
_BATCH = 32

# Steps the environments `ids`, which are playing the numbered episodes and have just seen `obs`.
Stepper = Callable[[np.ndarray, np.ndarray, Arrays, np.ndarray], Chunk]


class Evaluator:
    """Has environments and random streams of its own, so evaluating never changes training."""

    def __init__(
        self, cfg: EnvConfig, policy: Policy, seed: int, n_cores: int, keys: list[str] | None = None
    ) -> None:
        self._cfg, self._seed = cfg, seed
        view = View(keys or list(policy.spaces.obs), policy.settings.cond_steps)
        self.envs: VectorEnv = make_vector_env(cfg, view, _BATCH, policy.settings.executed, n_cores)

    @torch.inference_mode()
    def score(
        self, policy: Policy, stream: str, n_episodes: int, stepper: Stepper | None = None
    ) -> Score:
        """`stream` names the list of episodes. Lists of different names share no seed stream."""
        returns, successes = np.zeros(n_episodes), np.zeros(n_episodes, bool)
        ids = np.arange(min(_BATCH, n_episodes))
        episode, n_started = ids.copy(), len(ids)  # the episode that each of `ids` is playing
        rngs: dict[int, np.random.Generator] = {}
        obs = self._begin(ids, episode, stream, rngs)
        while len(ids):
            noise = np.array(
                [rngs[i].standard_normal(policy.noise_shape, np.float32) for i in ids.tolist()]
            )
            inputs = {
                name: torch.from_numpy(obs[name]).to(policy.device) for name in policy.spaces.obs
            }
            scaled = policy.act(inputs, torch.from_numpy(noise).to(policy.device))
            chunks = policy.to_raw(scaled, inputs)
            actions = chunks[:, : policy.settings.executed].cpu().numpy()
            chunk = stepper(ids, episode, obs, actions) if stepper else self.envs.step(ids, actions)
            returns[episode] += chunk.reward
            successes[episode] |= chunk.success
            obs, ended = chunk.obs, np.flatnonzero(chunk.terminated | chunk.truncated)
            again, retired = np.split(ended, [n_episodes - n_started])
            if len(again):
                episode[again] = n_started + np.arange(len(again))
                n_started += len(again)
                for name, first in self._begin(ids[again], episode[again], stream, rngs).items():
                    obs[name][again] = first
            if len(retired):
                ids, episode = np.delete(ids, retired), np.delete(episode, retired)
                obs = {name: np.delete(array, retired, 0) for name, array in obs.items()}
        if not np.isfinite(returns).all():
            raise UserError(
                f"{self._cfg.name} gave a reward that is NaN or infinite. Fix the task."
            )
        return make_score(returns, successes if self._cfg.success_key else None)

    def _begin(
        self,
        ids: np.ndarray,
        episodes: np.ndarray,
        stream: str,
        rngs: dict[int, np.random.Generator],
    ) -> Arrays:
        seeds = [derive_seed(self._seed, stream, number) for number in episodes.tolist()]
        for index, seed in zip(ids.tolist(), seeds, strict=True):
            rngs[index] = np.random.default_rng([seed, 1])  # not the simulator's own stream
        return self.envs.reset(ids, seeds)

    def close(self) -> None:
        self.envs.close()
