"""The loop that every training job runs: iterate, evaluate, log, save."""

import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from ..model.policy.base import Policy
from ..util.console import Progress, say
from ..util.tracker import Tracker
from .config.common import TrainConfig
from .eval.curve import plot_curve
from .eval.evaluate import Evaluator
from .eval.score import Score, rank
from .job import Job
from .policy_file import read_policy, save_policy

Metrics = dict[str, Any]


class TrainAgent(Job):
    """A subclass sets `policy`, and gives `run_iteration`, `progress` and `finish`."""

    cfg: Any
    policy: Policy  # the one that is evaluated and saved
    label = "train"
    axis = "env_steps"  # what curves are drawn against
    evaluates_first = False  # whether the starting policy competes for best.pt

    def __init__(self, cfg: TrainConfig) -> None:
        super().__init__(cfg)
        self.itr = 0
        self.env_steps = 0
        self.train_seconds = 0.0  # leaves out evaluation
        self._loop_began: float | None = None
        self.best_score: Score | None = None
        self.last_score: Score | None = None
        self.evaluator: Evaluator | None = None
        self.resources = ExitStack()  # closed when `run` ends, however it ends

    @property
    def time_used(self) -> float:
        """The share of `train.max_seconds` that the loop, with its evaluations, has taken."""
        if self._loop_began is None or self.cfg.train.max_seconds is None:
            return 0.0
        return (time.perf_counter() - self._loop_began) / self.cfg.train.max_seconds

    def start(self) -> None:
        """Open simulators and check them, before anything is written."""
        self.fit_threads_to(self.policy)
        if self.cfg.env.name is not None:
            evaluator = Evaluator(self.cfg.env, self.policy, self.cfg.seed, self.n_cores)
            self.evaluator = self.resources.enter_context(closing(evaluator))

    def run_iteration(self) -> Metrics:
        """Train for one iteration, and return what to log."""
        raise NotImplementedError

    def progress(self) -> float:
        """The share of the budget used. The run ends at 1."""
        raise NotImplementedError

    def reached_target(self) -> bool:
        return False

    def intervals(self) -> tuple[int, int]:
        """Iterations between evaluations, and between saves."""
        return self.cfg.train.val_freq, self.cfg.train.save_model_freq

    def finish(self) -> dict[str, Any]:
        """Say how it went, and return result.json's content."""
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        """All of the training state but the policy. It goes into last.pt."""
        names = ("itr", "env_steps", "train_seconds", "best_score")
        return {name: getattr(self, name) for name in names}

    def save(self, path: Path, **extra: Any) -> None:
        save_policy(path, self.policy, self.cfg.env, **extra)

    def score(self, stream: str, n_episodes: int) -> Score:
        """Today's policy, on the list of episodes that `stream` names."""
        assert self.evaluator is not None
        return self.evaluator.score(self.policy, stream, n_episodes)

    @property
    def can_score(self) -> bool:
        return self.evaluator is not None

    def run(self) -> dict[str, Any]:
        result = tracker = None
        with self.resources:
            self.start()
            config = self.create_folder()
            say(f"{self.label}: writing to {self.folder.path}")
            if wandb := self.cfg.wandb:
                tracker = Tracker(
                    self.folder.path,
                    config,
                    self.axis,
                    wandb.mode,
                    project=wandb.project,
                    entity=wandb.entity,
                    name="/".join(self.folder.path.parts[-2:]),
                )
            try:
                first = [{self.axis: 0, **self.evaluate()}] if self.evaluates_first else []
                self._loop(tracker)
                rows = first + self.folder.read_metrics()
                plot_curve(rows, self.axis, self.folder.path / "curve.png")
                result = self.finish()
                self.folder.write_result(result)
            finally:
                if tracker:
                    tracker.close(result)
        return result

    def _loop(self, tracker: Tracker | None) -> None:
        val_freq, save_freq = self.intervals()
        self._loop_began, evaluating, done = time.perf_counter(), 0.0, False
        with closing(Progress(self.label)) as bar:
            while not done:
                metrics = self.run_iteration()
                self.itr += 1
                self.train_seconds = time.perf_counter() - self._loop_began - evaluating
                done = self.progress() >= 1
                if evaluated := self.can_score and (done or self.itr % val_freq == 0):
                    paused = time.perf_counter()
                    metrics |= self.evaluate()
                    done = done or self.reached_target()
                    evaluating += time.perf_counter() - paused
                counters = {"env_steps": self.env_steps, "train_seconds": self.train_seconds}
                row = {"itr": self.itr, **counters, **metrics}
                self.folder.append_metrics(row)
                if tracker:
                    tracker.log(row)
                if done or self.itr % save_freq == 0:
                    self.save(self.folder.last, state=self.state_dict())
                bar.show(1.0 if done else self.progress(), self._status(row), evaluated or done)

    def evaluate(self) -> Metrics:
        """Score the policy on the episodes that choose best.pt, and save it if it leads."""
        score = self.score("selection", self.cfg.train.val_episodes)
        self.last_score = score
        if self.best_score is None or rank(score) >= rank(self.best_score):
            self.best_score = score
            self.save(self.folder.best)
        success = {} if score["success"] is None else {"eval/success": score["success"]}
        return {"eval/return": score["return"], **success}

    def final_score(self) -> Score:
        """best.pt's score, on episodes that did not choose it."""
        assert self.evaluator is not None
        best = read_policy(self.folder.best)
        self.place(best)
        return self.evaluator.score(best, "report", self.cfg.n_episodes)

    def _status(self, row: Metrics) -> str:
        parts = [f"itr {self.itr}"]
        if "train_loss" in row:
            parts.append(f"loss {row['train_loss']:.4f}")
        if self.env_steps:
            parts.append(f"{self.env_steps:,} steps")
        if score := self.last_score:
            parts.append(f"return {score['return']:,.1f}")
            if score["success"] is not None:
                parts.append(f"success {score['success']:.0%}")
        return ", ".join(parts)
