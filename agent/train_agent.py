"""The loop that every training job runs: iterate, evaluate, log, save."""

import math
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from ..model.policy.base import Policy
from ..util.checkpoint import read_checkpoint
from ..util.console import Progress, say, warn
from ..util.errors import RunError, Stopped, first_line
from ..util.signals import StopRequest
from ..util.tracker import Tracker
from .config.common import TrainConfig
from .continuation import check_resumable, finished_result, load_last, noting_failure, reopen_folder
from .eval.curve import plot_curve
from .eval.evaluate import Evaluator
from .eval.score import Score, number_format, rank
from .eval.video import check_filming, record_video
from .job import Job
from .policy_file import read_policy, save_policy

Metrics = dict[str, Any]

_SAVED = "itr env_steps train_seconds last_score best_score _eval_seconds _evaluated _first_rows"
_MOST_BAD_ITERATIONS = 5


class TrainAgent(Job):
    """A subclass sets `policy`, and gives `run_iteration` and `finish`."""

    cfg: Any
    policy: Policy  # the one that is evaluated and saved
    label = "train"
    axis = "env_steps"  # what curves are drawn against
    evaluates_first = False  # whether the starting policy competes for best.pt

    def __init__(self, cfg: TrainConfig) -> None:
        super().__init__(cfg)
        self.itr = 0
        self.env_steps = 0
        self.train_seconds = 0.0  # leaves out evaluation that does not steer training
        self._eval_seconds, self._bad_iterations = 0.0, 0
        self._evaluated = False  # in the last iteration
        self._loop_began: float | None = None
        self._first_rows: list[Metrics] = []  # the starting policy's place on the curve
        self._stop, self._run_id = StopRequest(), ""
        self.to_resume = self.resume_hint()
        self.tracker: Tracker | None = None
        self.best_score: Score | None = None
        self.last_score: Score | None = None
        self.evaluator: Evaluator | None = None
        self.resources = ExitStack()  # closed when `run` ends, however it ends

    @property
    def time_used(self) -> float:
        """The share of `train.max_seconds` that the loop, with its evaluations, has taken."""
        if self.cfg.train.max_seconds is None:
            return 0.0
        if self._loop_began is None:
            return (self.train_seconds + self._eval_seconds) / self.cfg.train.max_seconds
        return (time.perf_counter() - self._loop_began) / self.cfg.train.max_seconds

    @property
    def stop_requested(self) -> bool:
        """A signal has asked the run to end. A long iteration may cut itself short."""
        return self._stop.signal is not None

    @property
    def evaluation_steers(self) -> bool:
        """Whether training depends on the scores, so that their time is training time."""
        return False

    def start(self) -> None:
        """Open simulators and check them, before anything is written."""
        self.fit_threads_to(self.policy)
        if self.cfg.n_videos:
            check_filming(self.cfg.env)
        if self.cfg.env.name is not None:
            evaluator = Evaluator(self.cfg.env, self.policy, self.cfg.seed, self.n_cores)
            self.evaluator = self.resources.enter_context(closing(evaluator))

    def before_training(self) -> None:
        """What a run does once, in its new folder, and a resumed run does not do again."""
        if self.evaluates_first:
            self._first_rows = [{self.axis: 0, **self.evaluate()}]

    def run_iteration(self) -> Metrics:
        """Train for one iteration, and return what to log."""
        raise NotImplementedError

    def progress(self) -> float:
        """The share of the budget used. The run ends at 1."""
        return self._progress_after(self.itr)

    def _progress_after(self, iterations: int) -> float:
        train = self.cfg.train
        by_steps = self.env_steps / (train.max_env_steps or math.inf)
        return max(iterations / (train.n_train_itr or math.inf), by_steps, self.time_used)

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
        return {name.lstrip("_"): getattr(self, name) for name in _SAVED.split()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in _SAVED.split():
            setattr(self, name, state[name.lstrip("_")])

    def restore(self, content: dict[str, Any]) -> None:
        """Take back the weights that `save` wrote."""
        self.policy.load_state_dict(content["policy"]["weights"])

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
        with self.resources:
            if resuming := bool(self.cfg.resume) and self.folder.config.exists():
                self.resources.enter_context(self.folder.locked())
                check_resumable(self.folder)
            self.start()
            self.resources.enter_context(self._stop.listening())
            self.resources.enter_context(self.folder.locked())
            if resuming and self.folder.last.exists():
                load_last(self.folder, self._load)
                if self._done() and self.folder.result.exists():
                    return finished_result(self)
            with noting_failure(self.folder, self.to_resume):
                config = reopen_folder(self, self.itr) if resuming else self.create_folder()
                self._run_id = config["run_id"]
                self._open_tracker(config)
                result = self._train()
            self._heed_signal()  # a sweep, or a next stage, must not go on
            return result

    def _train(self) -> dict[str, Any]:
        result = None
        try:
            say(f"{self.label}: writing to {self.folder.path}")
            if self.itr == 0:
                self.before_training()
            self._loop()
            rows = self._first_rows + self.folder.read_metrics()
            plot_curve(rows, self.axis, self.folder.path / "curve.png")
            result = self.finish()
            self.folder.write_result(result)
            return result
        finally:
            if self.tracker:
                self.tracker.close(result)

    def _loop(self) -> None:
        val_freq, save_freq = self.intervals()
        self._loop_began = time.perf_counter() - self.train_seconds - self._eval_seconds
        done = self._done()
        with closing(Progress(self.label, self.progress())) as bar:
            while not done:
                metrics = self.run_iteration()
                self.itr += 1
                done = self.progress() >= 1
                self._evaluated = self.can_score and (done or self.itr % val_freq == 0)
                if self._evaluated:
                    metrics |= self._timed_evaluation()
                    done = done or self.reached_target()
                self.train_seconds = time.perf_counter() - self._loop_began - self._eval_seconds
                stopping = self.stop_requested and not done
                counters = {"env_steps": self.env_steps, "train_seconds": self.train_seconds}
                row = {"itr": self.itr, **counters, **metrics}
                # A score that steered must not be met again by a run resumed from before it.
                steered = self._evaluated and self.evaluation_steers
                self._record(row, save=done or stopping or steered or self.itr % save_freq == 0)
                bar.show(
                    1.0 if done else self.progress(), self._status(row), self._evaluated or done
                )
                if stopping:
                    self._heed_signal()
                self._check_gradients(row)

    def _timed_evaluation(self) -> Metrics:
        began = time.perf_counter()
        metrics = self.evaluate()
        seconds = time.perf_counter() - began
        if not self.evaluation_steers:
            self._eval_seconds += seconds
        return metrics | {"time/evaluation": seconds}

    def _heed_signal(self) -> None:
        if (heard := self._stop.signal) is not None:
            raise Stopped(f"Stopped by {heard.name}, and saved. {self.to_resume}", heard)

    def _check_gradients(self, row: Metrics) -> None:
        self._bad_iterations = self._bad_iterations + 1 if row.get("skipped_steps") else 0
        if self._bad_iterations == _MOST_BAD_ITERATIONS:
            raise RunError(
                f"{_MOST_BAD_ITERATIONS} iterations in a row had gradients of NaN or infinity, "
                "which were not applied. Lower the learning rates, or look for huge values in "
                "the task."
            )

    def _done(self) -> bool:
        return self.itr > 0 and (
            self.progress() >= 1 or (self._evaluated and self.reached_target())
        )

    def _record(self, row: Metrics, save: bool) -> None:
        self.folder.append_metrics(row, sync=save)
        if save:
            self.save(self.folder.last, state=self.state_dict(), run_id=self._run_id)
            self.folder.keep_last(self.itr, self.cfg.keep_checkpoints)
        if self.tracker:
            self.tracker.log(row)

    def _open_tracker(self, config: dict[str, Any]) -> None:
        if wandb := self.cfg.wandb:
            names = {"project": wandb.project, "entity": wandb.entity, "group": wandb.group}
            name = "/".join(self.folder.path.parts[-2:])
            self.tracker = Tracker(
                self.folder.path, config, self.axis, wandb.mode, name=name, **names
            )

    def _load(self, content: dict[str, Any]) -> None:
        self.restore(content)
        self.load_state_dict(content["state"])
        if self.folder.best.exists():  # it may be newer than last.pt
            self.best_score = read_checkpoint(self.folder.best).get("score")

    def evaluate(self) -> Metrics:
        """Score the policy on the episodes that choose best.pt, and save it if it leads."""
        score = self.score("selection", self.cfg.train.val_episodes)
        self.last_score = score
        if self.best_score is None or rank(score) >= rank(self.best_score):
            self.best_score = score
            self.save(self.folder.best, score=score)
        success = {} if score["success"] is None else {"eval/success": score["success"]}
        return {"eval/return": score["return"], **success}

    def final_score(self) -> Score:
        """best.pt's score, on episodes that did not choose it."""
        assert self.evaluator is not None
        best = read_policy(self.folder.best)
        self.place(best)
        self.film("after", best)
        return self.evaluator.score(best, "report", self.cfg.n_episodes)

    def film(self, name: str, policy: Policy) -> None:
        """Record the first `n_videos` reported episodes. A lost video never ends a run."""
        cfg, path = self.cfg, self.folder.path / "videos" / f"{name}.mp4"
        if not cfg.n_videos:
            return
        try:
            record_video(path, cfg.env, policy, cfg.seed, cfg.n_videos)
        except Exception as error:
            warn(f"Could not record {path}: {first_line(error)}.")
            return
        say(f"Video: {path}")
        if self.tracker:
            self.tracker.video(f"video/{name}", path)

    def _status(self, row: Metrics) -> str:
        parts = [f"itr {self.itr}"]
        if "train_loss" in row:
            parts.append(f"loss {row['train_loss']:.4f}")
        if self.env_steps:
            parts.append(f"{self.env_steps:,} steps")
        if score := self.last_score:
            parts.append(f"last evaluated: return {score['return']:{number_format(score)}}")
            if score["success"] is not None:
                parts.append(f"success {score['success']:.0%}")
        return ", ".join(parts)
