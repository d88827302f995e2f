"""The loop that every training job runs: iterate, evaluate, select, log, save.

A method only learns. Budgets, checkpoints and printing are here, and are the same for all.
"""

import math
import time
from contextlib import ExitStack, closing
from dataclasses import asdict
from typing import Any

from ..util.checkpoint import read_checkpoint
from ..util.console import Progress, say
from ..util.errors import RunError, Stopped
from ..util.precision import without_tf32
from ..util.signals import StopRequest
from ..util.state import Parts, load_parts, save_parts
from ..util.tracker import Tracker
from .env.make import time_limit
from .eval.budget import UsualBudget
from .eval.comparison import Results
from .eval.curve import plot_curve
from .eval.recent import RecentScores
from .eval.score import Score
from .judged_job import JudgedJob, Metrics
from .run.clock import Clock
from .run.config import JobConfig
from .run.continuation import (
    check_resumable,
    finished_result,
    load_last,
    noting_failure,
    reopen_folder,
)
from .run.torch_job import on_its_device
from .run.upgrade import upgrade_state
from .run.width import NARROW

_MOST_BAD_ITERATIONS = 5


class TrainingLoop(JudgedJob):
    label = "train"
    axis = "env_steps"  # what curves are drawn against
    evaluates_first = False  # whether the starting policy competes for best.pt
    can_score = True
    usual_budget: UsualBudget | None = None  # said at the start, by a method that has measured it
    eval_steps = 0  # of the simulator, in evaluations

    def __init__(self, cfg: JobConfig) -> None:
        super().__init__(cfg)
        self.env_steps = 0
        self.tracker: Tracker | None = None
        self.resources = ExitStack()  # closed when `run` ends, however it ends
        self._clock, self._stop, self._run_id = Clock(), StopRequest(), ""
        self._bad_iterations = 0
        self._evaluated = False  # in the last iteration
        self._first_rows: list[Metrics] = []  # the starting policy's place on the curve
        self.recent = RecentScores(self.axis)

    # What a method gives

    def run_iteration(self) -> Metrics:
        """Train for one iteration, and return what to log."""
        raise NotImplementedError

    def finish(self) -> dict[str, Any]:
        """Say how it went, and return result.json's content."""
        raise NotImplementedError

    # What a method may add to

    def start(self) -> None:
        """Open simulators and check them, before anything is written."""

    def calibrate(self, base: Results, seconds: float) -> bool:
        """Tune what depends on the base's results, which took `seconds`. True if anything did."""
        return False

    def status(self, row: Metrics) -> str:
        """The end of the progress line, and the lines that a terminal shows below it."""
        if "train_loss" in row:
            lines = [f"epoch {self.itr}, loss {row['train_loss']:.4f}"]
        else:
            lines = [f"iteration {self.itr}, {self.env_steps:,} steps", self.recent.training()]
        return "\n".join([*lines, self.recent.evaluation()] if self.last_score else lines)

    def stateful_parts(self) -> Parts:
        """The objects that last.pt holds, besides the policy."""
        return {"clock": self._clock, "guard": self.guard}

    def state_dict(self) -> dict[str, Any]:
        """All of the training state but the policy. It goes into last.pt."""
        return {
            **save_parts(self.stateful_parts()),
            "itr": self.itr,
            "env_steps": self.env_steps,
            "n_endings": self._n_endings,
            "evaluated": self._evaluated,
            "first_rows": self._first_rows,
            "last_score": self.last_score,
            "base_score": self.base_score,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_parts(self.stateful_parts(), state)
        self.itr, self.env_steps = state["itr"], state["env_steps"]
        self._n_endings, self._evaluated = state["n_endings"], state["evaluated"]
        self._first_rows = state["first_rows"]
        self.last_score, self.base_score = state["last_score"], state["base_score"]

    # Budgets

    @property
    def train_seconds(self) -> float:
        """Without evaluation that does not steer training."""
        return self._clock.train

    @property
    def time_used(self) -> float:
        """The share of `train.max_seconds` that the loop, with its evaluations, has taken."""
        return self._clock.share_of(self.cfg.train.max_seconds)

    @property
    def stop_requested(self) -> bool:
        """A signal has asked the run to end. A long iteration may cut itself short."""
        return self._stop.signal is not None

    def budget_shares(self, iterations: int) -> dict[str, float]:
        """The share of each budget that is used after `iterations`, by its config key."""
        train = self.cfg.train
        return {
            "train.n_train_itr": iterations / (train.n_train_itr or math.inf),
            "train.max_env_steps": self.env_steps / (train.max_env_steps or math.inf),
            "train.max_seconds": self.time_used,
        }

    def progress(self) -> float:
        """The share of the budget used. The run ends at 1."""
        return max(self.budget_shares(self.itr).values())

    def next_progress(self) -> float:
        """The same, counting the iteration that is under way."""
        return max(self.budget_shares(self.itr + 1).values())

    def reached_target(self) -> str | None:
        """The config key of a target that the last evaluation has met."""
        for name in ("return", "success"):
            target = getattr(self.cfg.train, f"target_{name}", None)
            if target is not None and self.last_score and self.last_score[name] >= target:
                return f"train.target_{name}"
        return None

    def is_due(self) -> tuple[bool, bool]:
        """Whether the iteration that has just ended is evaluated, and whether it is saved."""
        train = self.cfg.train
        return self.itr % train.val_freq == 0, self.itr % train.save_model_freq == 0

    # The run

    @on_its_device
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
            with noting_failure(self.folder, self.resume_hint()):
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
            elif self.last_score and self.best_policy.selection.leader is None:
                self._restart_selection()
            outcome: dict[str, Any] = {"ended_by": self._loop()}
            improved = self.choose_best()
            if base := self.best_policy.selection.base:
                outcome |= {"improved": improved, "base_selection": base.score}
            image = self.folder.path / "curve.png"
            plot_curve(self._rows(), self.axis, image, base and base.score, self._returned_itr())
            result = {**self.finish(), **outcome}
            self.folder.write_result(result)
            return result
        finally:
            if self.tracker:
                self.tracker.close(result)

    def _rows(self) -> list[Metrics]:
        return self._first_rows + self.folder.read_metrics()

    def _returned_itr(self) -> int | None:
        """None with no task to choose by, or for a best.pt that an earlier release wrote."""
        return read_checkpoint(self.folder.best).get("from_itr") if self.last_score else None

    def before_training(self) -> None:
        """What a run does once, in its new folder, and a resumed run does not do again."""
        if not self.evaluates_first:
            return
        if self.reports_base_first:
            self.base_score = self.base_score or self.score("report", self.cfg.n_episodes)
            say(
                f"{self._start_name} policy, on the test episodes: {self.describe(self.base_score)}"
            )
        self.film("before")
        began, steps_before = time.perf_counter(), self.env_steps + self.eval_steps
        results = self.play("selection", self.cfg.train.val_episodes)
        seconds = time.perf_counter() - began
        self._say_budget((self.env_steps + self.eval_steps - steps_before) / len(results.returns))
        if self.calibrate(results, seconds) or self.guarded:
            self._clock.base, self._clock.train = seconds, time.perf_counter() - began
        if self.has_base:
            self.best_policy.begin(results)
        self._first_rows = [{self.axis: 0, **self._enter(results)}]

    def _say_budget(self, episode_steps: float) -> None:
        """`episode_steps` is the starting policy's mean, which says little if it is untrained."""
        if self.usual_budget and self.cfg.env.n_envs <= NARROW:  # wider runs were not measured
            length = episode_steps if self.has_base else time_limit(self.cfg.env) or episode_steps
            say(self.usual_budget.describe(length, self.cfg.train.max_env_steps))

    def _loop(self) -> str:
        """Returns the config key of what ended it."""
        for row in self._rows():
            self.recent.add(row)
        self._clock.start()
        done = self._done()
        with closing(Progress(self.label)) as bar:
            while not done:
                with without_tf32():  # again, since a simulator may have turned it on meanwhile
                    metrics = self.run_iteration()
                self.itr += 1
                done = self.progress() >= 1
                evaluates, saves = self.is_due()
                self._evaluated = self.can_score and (done or evaluates)
                if self._evaluated:
                    metrics |= self._evaluate(may_roll_back=evaluates)
                    done = done or bool(self.reached_target())
                self._n_endings += done
                self._clock.tick()
                stopping = self.stop_requested and not done
                row = {"itr": self.itr, **self.counters(), **metrics}
                # Save after an evaluation that may roll back, so that resuming does not repeat it.
                steered = self._evaluated and self.guarded
                self._record(row, save=done or stopping or steered or saves)
                self.recent.add(row)
                bar.show(1 if done else self.progress(), self.status(row), self._evaluated or done)
                if stopping:
                    self._heed_signal()
                self._check_gradients(row)
        # The first that is spent, since the closing evaluation may have run out the clock too.
        spent = (name for name, share in self.budget_shares(self.itr).items() if share >= 1)
        return (self._evaluated and self.reached_target()) or next(spent, "progress()")

    def _evaluate(self, may_roll_back: bool) -> Metrics:
        began = time.perf_counter()
        metrics = self._judge(may_roll_back)
        seconds = time.perf_counter() - began
        self._clock.evaluation += 0 if self.guarded else seconds
        return metrics | {"time/evaluation": seconds}

    def counters(self) -> Metrics:
        return {"env_steps": self.env_steps, "train_seconds": self.train_seconds}

    def outcome_against_base(self, final: Score) -> dict[str, Any]:
        return super().outcome_against_base(final) | self.counters()

    def _done(self) -> bool:
        reached = self._evaluated and bool(self.reached_target())
        return self.itr > 0 and (self.progress() >= 1 or reached)

    def _heed_signal(self) -> None:
        if (heard := self._stop.signal) is not None:
            raise Stopped(f"Stopped by {heard.name}, and saved. {self.resume_hint()}", heard)

    def _check_gradients(self, row: Metrics) -> None:
        self._bad_iterations = self._bad_iterations + 1 if row.get("skipped_steps") else 0
        if self._bad_iterations == _MOST_BAD_ITERATIONS:
            raise RunError(
                f"{_MOST_BAD_ITERATIONS} iterations in a row had gradients of NaN or infinity, "
                "which were not applied. Lower the learning rates, or look for huge values in "
                "the task."
            )

    def _record(self, row: Metrics, save: bool) -> None:
        self.folder.append_metrics(row, sync=save)
        if save:
            self.save(self.folder.last, state=self.state_dict(), run_id=self._run_id)
            self.folder.keep_last(self.itr, self.cfg.keep_checkpoints)
        if self.tracker:
            self.tracker.log(row)

    def _open_tracker(self, config: dict[str, Any]) -> None:
        if self.cfg.wandb:
            folder, keys = self.folder.path, asdict(self.cfg.wandb)
            name = "/".join(folder.parts[-2:])
            self.tracker = Tracker(folder, config, self.axis, name=name, **keys)

    def _load(self, content: dict[str, Any]) -> None:
        if self.has_base and not self.best_policy.base.exists():  # version 1 had no such file
            self.save(self.best_policy.base)
        self.restore(content)
        state = content["state"]
        self.load_state_dict(upgrade_state(state) if content["format_version"] == 1 else state)
        self.best_policy.reopen()
