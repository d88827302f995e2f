"""The training loop, for a robot policy that is scored in a simulator."""

from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from ..model.actor import Actor
from ..model.policy.base import Policy
from ..util.console import say, warn
from ..util.errors import RunError, first_line
from .env.base import View
from .env.config import EnvConfig
from .env.vector import has_one_instance, make_vector_env
from .eval.comparison import Results
from .eval.evaluate import Evaluator, Stepper
from .eval.score import Score
from .eval.video import check_filming, record_video
from .loop import TrainingLoop
from .policies.policy_file import save_policy
from .rollout.actors import RandomActions
from .rollout.collector import Collector

_RANDOM_EPISODES = 32


class TrainAgent(TrainingLoop):
    """A subclass sets `policy`, and gives `run_iteration` and `finish`.

    Where the task has one instance, training and evaluation take turns in it, and each evaluation
    ends the training episodes that are under way.
    """

    policy: Policy  # the one that is evaluated and saved
    evaluator: Evaluator
    eval_steps = 0  # of the simulator, in evaluations
    _random_return: float | None = None
    _lender: Collector | None = None  # whose environments evaluation borrows
    _first_results: Results | None = None
    _said_unpaired = False

    @property
    def own_task(self) -> EnvConfig:
        """As this process runs it."""
        return self.cfg.env

    @property
    def lone(self) -> bool:
        """There is a single environment. It may be a robot, and so gets no random actions."""
        return self.own_task.n_envs == 1

    @property
    def view(self) -> View:
        """What the environments must show."""
        private = self.cfg.critic.obs_keys
        return View(
            list(dict.fromkeys([*self.policy.spaces.obs, *private])), self.policy.cond_steps
        )

    def evaluated_keys(self) -> list[str]:
        trains_there = hasattr(self.cfg, "critic") and has_one_instance(self.own_task)
        return self.view.keys if trains_there else list(self.policy.spaces.obs)

    def evaluated_actor(self) -> Actor:
        return self.policy

    def start(self) -> None:
        self.fit_threads_to(self.policy)
        if self.cfg.n_videos:
            check_filming(self.cfg.env)
        self.can_score = self.cfg.env.name is not None
        if self.can_score:
            cfg, keys = self.cfg, self.evaluated_keys()
            evaluator = Evaluator(self.own_task, self.policy, cfg.seed, self.n_cores, keys)
            self.evaluator = self.resources.enter_context(closing(evaluator))

    def open_collector(self, actor: Actor) -> Collector:
        """`actor` in the training environments, which close when the run ends."""
        cfg, n_envs = self.cfg, self.cfg.env.n_envs
        if has_one_instance(cfg.env):
            self._lender = Collector(actor, self.evaluator.envs, n_envs, cfg.seed)
            return self._lender
        envs = make_vector_env(cfg.env, self.view, n_envs, self.policy.act_steps, self.n_cores)
        self.resources.enter_context(closing(envs))
        return Collector(actor, envs, n_envs, cfg.seed)

    def save(self, path: Path, **extra: Any) -> None:
        save_policy(path, self.policy, self.cfg.env, **extra)

    def restore(self, content: dict[str, Any]) -> None:
        self.policy.load_state_dict(content["policy"]["weights"])

    def play(self, stream: str, n_episodes: int, actor: Actor | None = None) -> Results:
        """`actor` plays in the policy's place."""
        results, steps = self.play_episodes(actor or self.evaluated_actor(), stream, n_episodes)
        self.eval_steps += int(steps.sum())
        return results

    def play_episodes(
        self, actor: Actor, stream: str, n_episodes: int, stepper: Stepper | None = None
    ) -> tuple[Results, np.ndarray]:
        """Also the steps of each episode, which are not counted here."""
        if self._lender:
            self._lender.lend()
        outcomes = self.evaluator.play(actor, stream, n_episodes, stepper)
        results = outcomes.results()._replace(paired=self.evaluator.paired)
        if not (results.paired or self._said_unpaired):
            say(f"{self.cfg.env.name} cannot seed single episodes, so comparisons are unpaired.")
        self._said_unpaired = not results.paired
        self._first_results = self._first_results or results
        return results, outcomes.steps

    def random_return(self, n_episodes: int) -> float:
        if self.lone and (base := self.best_policy.selection.base or self._first_results):
            returns = base.returns  # below its worst, by the size of its mean
            return float(returns.min() - abs(returns.mean()) * (np.ptp(returns) > 0))
        if self._random_return is None:
            n = min(n_episodes, _RANDOM_EPISODES)
            try:
                returns = self.play("selection", n, RandomActions(self.policy)).returns
            except RunError:  # random actions can be too much for a simulator
                returns = self.play("selection", n).returns.min()
            self._random_return = float(returns.mean())
        return self._random_return

    def sum_up(self, final: Score, remark: str = "") -> dict[str, Any]:
        """Say how a run from a base went, and return result.json's entries for it."""
        result = self.outcome_against_base(final)
        say(f"Trained for {self.env_steps:,} steps in {self.train_seconds:,.0f} s.{remark}")
        say(f"Learning curve: {self.folder.path / 'curve.png'}")
        self.suggest_next("eval", f"seed={self.cfg.seed + 1}", checkpoint=self.folder.path)
        return result

    def film(self, name: str) -> None:
        """Record the first `n_videos` reported episodes. A lost video never ends a run."""
        cfg, path = self.cfg, self.folder.path / "videos" / f"{name}.mp4"
        if not cfg.n_videos:
            return
        try:
            record_video(path, cfg.env, self.evaluated_actor(), cfg.seed, cfg.n_videos)
        except Exception as error:
            warn(f"Could not record {path}: {first_line(error)}.")
            return
        say(f"Video: {path}")
        if self.tracker:
            self.tracker.video(f"video/{name}", path)
