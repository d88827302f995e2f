"""The collect job: record a policy's episodes as a dataset."""

from contextlib import closing
from typing import Any

import numpy as np

from ...util.console import say
from ..dataset.episodes import Episodes
from ..dataset.npz import write_npz
from ..env.base import Arrays, Chunk, VectorEnv
from ..env.make import describe_env
from ..eval.evaluate import Evaluator
from ..eval.score import describe_score
from ..jobs.tool_configs import PlayConfig
from ..run.overrides import task_overrides
from ..run.torch_job import on_its_device
from .playing import PlayingJob


class CollectJob(PlayingJob):
    cfg: PlayConfig

    def __init__(self, cfg: PlayConfig) -> None:
        super().__init__(cfg)
        self.task, self.policy = describe_env(cfg.env), self.load(cfg)

    @on_its_device
    def run(self) -> dict[str, Any]:
        cfg, task = self.cfg, self.task
        # Every key is recorded, so that a teacher that sees state can make data for pixels.
        keys = list(task.obs)
        evaluator = Evaluator(cfg.env, self.policy, cfg.seed, self.n_cores, keys, on_device=False)
        with closing(evaluator):
            recorder = _Recorder(evaluator.envs, cfg.n_episodes)
            score = evaluator.play(self.policy, "collect", cfg.n_episodes, recorder.step).score()
        episodes = recorder.episodes()
        if task.action_low is not None:  # as the simulator received them
            np.clip(episodes.actions, task.action_low, task.action_high, out=episodes.actions)
        self.create_folder()
        path = self.folder.path / "dataset.npz"
        write_npz(path, episodes)
        self.folder.write_result(score)
        self.film("collect", cfg, self.policy, "collect")
        say(f"{cfg.env.name}: {describe_score(score)}")
        say(f"Wrote {len(episodes.actions):,} steps to {path}")
        head = ["policy=categorical"] if task.n_choices else []
        extra = [*task_overrides(cfg.env), *head]
        self.suggest_next("pretrain", *extra, **{"dataset.path": path})
        return score


class _Recorder:
    """Plays each chunk an action at a time, to see the observations inside it."""

    def __init__(self, envs: VectorEnv, n_episodes: int) -> None:
        self._envs = envs
        self._steps: list[list[tuple[Arrays, np.ndarray, float]]] = [[] for _ in range(n_episodes)]

    def step(
        self, ids: np.ndarray, episodes: np.ndarray, obs: Arrays, actions: np.ndarray
    ) -> Chunk:
        whole, live = Chunk.empty(obs), np.arange(len(ids))
        for index in range(actions.shape[1]):
            part = self._envs.step(ids[live], actions[live, index : index + 1])
            for row, reward in zip(live, part.reward, strict=True):
                seen = {name: array[row, -1].copy() for name, array in obs.items()}
                self._steps[episodes[row]].append((seen, actions[row, index], reward))
            whole.add(live, part)  # updates `obs` too
            invalid = part.invalid()
            for episode in episodes[live[invalid]]:  # it is left out, or played again
                self._steps[episode].clear()
            live = live[~(part.terminated | part.truncated | invalid)]
            if not len(live):
                break
        return whole

    def episodes(self) -> Episodes:
        transitions = [step for steps in self._steps for step in steps]
        seen, actions, rewards = zip(*transitions, strict=True)
        return Episodes(
            {name: np.array([step[name] for step in seen]) for name in seen[0]},
            np.array(actions),
            np.array([len(steps) for steps in self._steps if steps]),
            np.array(rewards, np.float32),
        )
