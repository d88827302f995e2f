"""The residual job: learn a bounded correction of a frozen base, from a replay buffer."""

import math
import time
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ...model.actor import Actor
from ...model.critic import private_spaces
from ...model.network.encoder import ObservationEncoder
from ...model.network.settings import EncoderSettings
from ...model.residual import ResidualPolicy, ResidualShape
from ...model.spaces import Spaces
from ...util.checkpoint import read_checkpoint, write_checkpoint
from ...util.console import say, warn
from ...util.scheduler import interpolate
from ...util.schema import AUTO, flatten
from ...util.seeding import RandomState, generator, seeded_init
from ...util.state import Parts, load_parts, save_parts
from ...util.stopwatch import Stopwatch
from ..env.make import describe_env, describe_task, time_limit
from ..eval.budget import RESIDUAL
from ..eval.calibration import Calibrator
from ..eval.comparison import Results
from ..eval.guard import Fall
from ..eval.pace import Pace, TimedPace
from ..eval.score import Score
from ..loop import Metrics
from ..policies.deploy import uses_noise
from ..policies.policy_file import pack_residual, read_policy_for_task
from ..rollout.replay import ReplayBuffer
from ..rollout.rollout import Rollout
from ..rollout.tally import EpisodeTally
from ..train_agent import TrainAgent
from .allowance import Allowance
from .config import ResidualConfig
from .demonstrations import add_demonstrations, read_demonstrations
from .experience import Experience
from .exploration import Noisy
from .settle import SETTLED, has_stalled, ramp, reach_of, settle, warm_up_updates, widening
from .update import ResidualUpdate

_CALIBRATION_SHARE = 0.25  # of a budget of steps or seconds: no further level starts after it
_KEPT_EPISODES = 4  # of the allowance: the least that a confirmation and a report take
_FINAL_NOISE = 0.3  # as a share of the first
# Training steps for each step of an evaluation, before the next. With one environment, most of
# the allowance is kept for the confirmation and the report.
_BETWEEN_EVALUATIONS, _BETWEEN_COSTLY_EVALUATIONS = 2, 8


@dataclass
class _Tuning(Pace):
    """What the run has found out for itself."""

    bound: float = 0.0
    noise_std: float = 0.0
    updates: int = 0  # since the actor began to learn
    stalled_at: int = 0  # that count when the bound was found too low; 0 if it was not


class TrainResidualAgent(TrainAgent):
    """`policy` is the frozen base, and `residual` acts around it.

    With `env.n_envs=1` steps are costly: an iteration is an episode, and evaluation is rationed.
    """

    cfg: ResidualConfig
    label, usual_budget = "residual", RESIDUAL
    evaluates_first = has_base = True

    def __init__(self, cfg: ResidualConfig) -> None:
        super().__init__(cfg)
        self.has_learned, self.guarded, self._improved = False, cfg.train.guard, False
        self.tally = EpisodeTally(None, cfg.env.success_key is not None)
        self._tuning, self._allowance = _Tuning(), Allowance(time_limit(cfg.env))
        self._timed_pace = TimedPace()
        self._replay_file = self.folder.last.with_name("replay.pt")
        self.reports_base_first, self._batched = not self.lone, describe_task(cfg.env).batched
        self._build(describe_env(cfg.env))

    def _build(self, task: Spaces) -> None:
        resumes = self.cfg.resume and self.folder.last.exists()
        path = self.best_policy.base if resumes else self.cfg.base_policy_path
        self.policy = base = read_policy_for_task(str(path), self.cfg, task)
        self.cfg = cfg = settle(self.cfg, base.act_steps)
        spaces = private_spaces(task, cfg.critic.obs_keys)
        self.private = ObservationEncoder(spaces, base.cond_steps, EncoderSettings())
        # Critics that need the simulator's state cannot choose on a robot.
        chooses = uses_noise(base) and not cfg.critic.obs_keys
        sizes = cfg.residual.width, cfg.critic.width, cfg.critic.depth, self.private.n_features
        with seeded_init(cfg.seed, "residual"):
            shape = ResidualShape(cfg.residual.n_proposals if chooses else 1, *sizes)
            self.residual = ResidualPolicy(base, shape)
        self.place(self.residual)
        self.place(self.private)
        self.generator = generator(cfg.seed, "update", self.device)
        self.buffer = ReplayBuffer(cfg.train.buffer_size, self.device)
        learning = self.residual, self.private, self.buffer
        self.experience = Experience(*learning, self.generator)
        self.update = ResidualUpdate(*learning, cfg.train, self.generator)
        self.explorer = Noisy(self.residual, shape.n_proposals, 0.0)
        if cfg.dataset.path and not resumes:
            demonstrations = read_demonstrations(cfg, self.view.keys, task)
            add_demonstrations(demonstrations, cfg, base, self.experience)

    def start(self) -> None:
        super().start()
        self.collector = self.open_collector(self.explorer)

    def evaluated_keys(self) -> list[str]:
        return self.view.keys  # since calibration feeds the buffer

    def evaluated_actor(self) -> Actor:
        return self.residual if self.residual.bound else self.policy

    def _play_for_buffer(self, noise_std: float) -> Results:
        """The base on the selection episodes. Their steps count as training."""

        def count(steps: int) -> None:
            self.env_steps += steps

        actor, n_episodes = Noisy(self.residual, 1, noise_std), self.cfg.train.val_episodes
        stepper = self.experience.stepper(self.evaluator.envs, actor, count)
        results, steps = self.play_episodes(actor, "selection", n_episodes, stepper)
        self._allowance.longest = max(self._allowance.longest, int(steps.max()))
        return results

    def calibrate(self, base: Results, seconds: float) -> bool:
        """Find the bound. The episodes that it takes are the warm-up, and feed the buffer."""
        asked, train, tuning = self.cfg.residual.bound, self.cfg.train, self._tuning
        began, level, returns, reach = time.perf_counter(), None, base.returns, reach_of(self.cfg)

        def has_budget() -> bool:
            steps = self.env_steps / (train.max_env_steps or math.inf)
            clock = (time.perf_counter() - began) / (train.max_seconds or math.inf)
            return max(steps, clock) < _CALIBRATION_SHARE

        if asked == AUTO:
            # A weak base needs a large correction, but on a robot a large one can do harm.
            zero = partial(self.random_return, len(returns))
            calibrator = Calibrator(base, zero, bold=not self.lone)
            levels = list(reach.levels)
            found = calibrator.search(levels, self._play_for_buffer, has_budget, reach.starts_high)
            level, asked = found.chosen, reach.bound(found.chosen)
            calibrator.explain(
                found, f"the action noise level is set to {level:g}", "residual.bound"
            )
            say(
                f"auto: residual.bound={asked:g}, chosen from that noise level. It is the largest "
                "correction allowed, on a scale where actions run from -1 to 1."
            )
        tuning.bound, tuning.noise_std = asked, reach.noise(level, asked)
        if level is None:
            self._play_for_buffer(self._noise_std)
        return True

    @property
    def _noise_std(self) -> float:
        asked = self.cfg.train.noise_std
        return self._widening * self._tuning.noise_std if asked == AUTO else asked

    @property
    def _bound(self) -> float:
        return self._widening * self._tuning.bound

    @property
    def _widening(self) -> float:
        tuning = self._tuning
        since = tuning.updates - tuning.stalled_at
        return widening(tuning.bound, since) if tuning.stalled_at else 1.0

    def _look_for_stall(self) -> None:
        tuning, success = self._tuning, self.last_score["success"] if self.last_score else None
        may_widen = self.cfg.residual.bound == AUTO and self.guarded and not tuning.stalled_at
        if may_widen and has_stalled(tuning.updates, success, self.guard.rollbacks):
            tuning.stalled_at = tuning.updates

    def run_iteration(self) -> Metrics:
        train, tuning, watch = self.cfg.train, self._tuning, Stopwatch()
        caution = self.guard.caution if self.guarded else 1.0
        fall = interpolate(1, _FINAL_NOISE, self.progress())
        self.explorer.std = caution * fall * self._noise_std
        rollouts = self._play_episode(watch) if self.lone else [self._collect(train.n_steps, watch)]
        for rollout in rollouts:
            self.tally.add(rollout)
            self.experience.add_rollout(rollout)
        if not self.update.reward_scale.usual:  # the critics first learn the base's values
            self.update.fit_scales()
            self.update.run(warm_up_updates(self.cfg, len(self.buffer)), with_actor=False)
            self._timed_pace.restart()
        n_updates = math.ceil(train.updates_per_chunk * sum(x.reward.size for x in rollouts))
        tuning.updates, self.has_learned = tuning.updates + n_updates, True
        self._look_for_stall()
        self.residual.bound.fill_(caution * self._bound * ramp(tuning.updates))
        metrics = self.update.run(n_updates, with_actor=True)
        watch.lap("update")
        self.can_score = not self.lone or self._affordable() >= train.val_episodes + _KEPT_EPISODES
        sizes = {"bound": self.residual.bound.item(), "buffer_chunks": len(self.buffer)}
        return {**metrics, **self.tally.report(), **sizes, **watch.metrics()}

    def _collect(self, n_steps: int, watch: Stopwatch) -> Rollout:
        rollout = self.collector.collect(n_steps, watch)
        self.env_steps += rollout.env_steps
        return rollout

    def _play_episode(self, watch: Stopwatch) -> list[Rollout]:
        """To its end, with no update in between, so that acting keeps its pace."""
        before = self.env_steps
        rollouts = [self._collect(1, watch)]
        while not rollouts[-1].ended.all():
            rollouts.append(self._collect(1, watch))
        self._allowance.longest = max(self._allowance.longest, self.env_steps - before)
        return rollouts

    def _affordable(self) -> int:
        return self._allowance.episodes(self.env_steps, self.eval_steps)

    def play(self, stream: str, n_episodes: int, actor: Actor | None = None) -> Results:
        before, began = self.env_steps + self.eval_steps, time.perf_counter()
        if self.lone and not self.itr:  # too costly to be only looked at
            results = self._play_for_buffer(0.0)
        else:
            results = super().play(stream, n_episodes, actor)
        if stream == "selection" and actor is None:
            steps = self.env_steps + self.eval_steps - before
            if self._batched:  # it held up every copy, for as long as an episode can be
                longest = self._allowance.limit or self._allowance.longest
                steps = max(steps, self.cfg.env.n_envs * longest)
            self._tuning.note_evaluation(steps, self.env_steps)
            self._timed_pace.note_evaluation(time.perf_counter() - began)
        if self._batched:
            self.buffer.close_streams(range(self.cfg.env.n_envs))
        return results

    def is_due(self) -> tuple[bool, bool]:
        train, tuning = self.cfg.train, self._tuning
        between = _BETWEEN_COSTLY_EVALUATIONS if self.lone else _BETWEEN_EVALUATIONS
        earned = tuning.has_earned_evaluation(self.env_steps, between)
        if train.max_seconds and not (self.lone or self._batched):  # those lose their episodes
            earned |= self._timed_pace.is_due(self.train_seconds)
        evaluates = self.itr % train.val_freq == 0 if train.val_freq else earned
        return evaluates, self.itr % train.save_model_freq == 0

    def save(self, path: Path, **extra: Any) -> None:
        if path == self.folder.last:  # first, so that it is never the older of the two
            write_checkpoint(self._replay_file, self.buffer.rows())
        super().save(path, residual=pack_residual(self.residual), **extra)

    def restore(self, content: dict[str, Any]) -> None:
        self.residual.load_own_weights(content["residual"]["weights"])

    def rollback_state(self) -> dict[str, Any]:
        return {**save_parts(self.update.stateful_parts()), "updates": self._tuning.updates}

    def roll_back(self, state: dict[str, Any], fall: Fall) -> None:
        """The buffer keeps what the fall has shown."""
        if state:
            load_parts(self.update.stateful_parts(), state)
        else:
            self.update.reward_scale.usual = 0.0  # so that the critics warm up again
        self._tuning.updates = state.get("updates", 0)
        warn(
            f"At iteration {self.itr} the {fall.text}. Training rolled back to the best policy so "
            f"far, and corrections are now limited to {self._bound * self.guard.caution:.2g}."
        )

    def stateful_parts(self) -> Parts:
        return {
            **super().stateful_parts(),
            **self.update.stateful_parts(),
            "tuning": self._tuning,
            "allowance": self._allowance,
            "private": self.private,
            "buffer": self.buffer,
            "explorer": self.explorer,
            "collector": self.collector,
            "generator": RandomState(self.generator),
        }

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "eval_steps": self.eval_steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.buffer.load_rows(read_checkpoint(self._replay_file))
        super().load_state_dict(state)
        self.buffer.close_streams(self.collector.restarted)
        self.eval_steps, self.has_learned = state["eval_steps"], True
        if self.folder.result.exists():  # it also counts what was played after the last save
            self.eval_steps = self.folder.read_result()["eval_steps"]

    def most_confirming_episodes(self) -> int | None:
        """A third of the allowance for each policy, and a third for the report."""
        return max(1, self._affordable() // 3) if self.lone else None

    def choose_best(self) -> bool:
        self._improved = bool(super().choose_best())
        return self._improved

    def _reported_scores(self) -> Score:
        """The final one. With one environment, the base's too comes from what is left."""
        if not self.lone:
            return self.final_score()
        n_episodes = min(max(1, self._affordable() // (1 + self._improved)), self.cfg.n_episodes)
        with self.best_policy.holding(self.best_policy.base):
            self.base_score = self.score("report", n_episodes)
        return self.final_score(n_episodes) if self._improved else self.base_score

    def finish(self) -> dict[str, Any]:
        final = self._reported_scores()
        result = self.sum_up(final, f" Evaluation used another {self.eval_steps:,} steps.")
        chosen = {
            "residual.bound": self._bound,
            "residual.n_proposals": self.residual.shape.n_proposals,
            "train.noise_std": self._noise_std,
            **{f"train.{name}": getattr(self.cfg.train, name) for name in SETTLED},
        }
        asked = dict(flatten(asdict(self.asked)))
        auto = {name: value for name, value in chosen.items() if asked[name] == AUTO}
        return {
            **result,
            "eval_steps": self.eval_steps,
            "auto": auto,
            "rollbacks": self.guard.rollbacks,
            "warnings": [],
        }
