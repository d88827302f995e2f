"""Whether a dataset fits a task: the checks in their order, from sizes to a replay."""

import math
from dataclasses import dataclass, field

import numpy as np

from ....model.spaces import Spaces, channels_first
from ....util.console import say
from ...dataset.cleaning.kept import Kept
from ...dataset.episodes import Episodes
from ...dataset.images import image_shape
from ...dataset.load import NOT_IN_TASK
from ...dataset.source import Column, Source, Span
from ...env.config import EnvConfig
from ...env.make import time_limit, trial_env
from . import actions, observations, replay
from .known_tasks import bare_name, shipped_task
from .states import States, number_keys
from .trials import MOST_STEPS, Pair, Trials

_REPLAYED_STEPS = 150
_MOST_SPARE_KEYS = 4  # a simulator with more offers all it has, and sizes match by chance


@dataclass
class Fit:
    """What was found, and the evidence for the plots."""

    states: States
    findings: list[str] = field(default_factory=list)
    resets: list[Pair] = field(default_factory=list)
    replays: list[Pair] = field(default_factory=list)
    replay_error: float | None = None
    shown: list[int] = field(default_factory=list)  # the episodes of `frames`
    frames: dict[str, np.ndarray] = field(default_factory=dict)  # the task's, [n, H, W, C]


def check_fit(
    source: Source, episodes: Episodes, kept: Kept, cfg: EnvConfig, task: Spaces, seed: int
) -> Fit:
    data = episodes.spaces(task.n_choices is not None)
    shared = [name for name, shape in data.obs.items() if task.obs.get(name) == shape]
    fit = Fit(States(episodes, [name for name in number_keys(episodes) if name in shared]))
    if problem := data.mismatch(task):
        advice = (
            "If this is the wrong task, choose another. If only the keys differ, match them in "
            "the starter task file's obs_map."
        )
        if (own := shipped_task(source, list(data.obs))) not in (None, cfg.task):
            advice = f"Use task={own}, which gives the keys that this file has."
        fit.findings.append(f"The data does not fit {cfg.name}: {problem}. {advice}")
    else:
        limit = time_limit(cfg)
        # A replay may have to sit out more idle steps than the task allows.
        with trial_env(cfg, max(limit or 0, MOST_STEPS)) as (env, patient):
            trials = Trials(env, patient, source, episodes, fit.states, seed)
            if fit.states.keys:
                _check_numbers(fit, trials, episodes, cfg, task)
            else:
                say("  no replay: the data has only images to compare")
                fit.findings += actions.check_bounds(episodes, task)
            if cameras := [name for name in data.images if name in task.images]:
                fit.shown, frames = trials.first_frames(cameras)
                fit.frames = {name: channels_last(frames[name]) for name in cameras}
                recorded = first_frames(episodes, cameras, fit.shown)
                fit.findings += observations.check_cameras(recorded, fit.frames)
        if limit and (usual := int(np.median(kept.lengths))) > 1.5 * limit:
            fit.findings.append(
                f"The task stops after {limit} steps, and the usual demonstration takes {usual}. "
                "If it needs that long to succeed, raise env.max_episode_steps."
            )
    fit.findings += _check_name(source.env_name, cfg) + _check_unseen(source, episodes, task)
    return fit


def _check_numbers(
    fit: Fit, trials: Trials, episodes: Episodes, cfg: EnvConfig, task: Spaces
) -> None:
    """A named cause stands in for the symptoms that it explains."""
    states = fit.states
    fit.resets, fit.replays = trials.from_resets(), trials.replays(_REPLAYED_STEPS)
    misplaced = observations.misplaced_starts(states, fit.resets)
    follows = succeeds = False
    causes: list[str] = []
    effects: list[str] = []
    if fit.replays:
        error = fit.replay_error = replay.replay_error(states, fit.replays)
        follows = error < replay.MOST_ERROR
        verdict = "differ from" if error > replay.EXACT else "match"
        say(
            f"  replayed the actions of {len(fit.replays)} episodes: the simulated states "
            f"{verdict} the recorded ones (relative error {error:.1%})"
        )
        if error > replay.EXACT:
            causes = replay.check_timing(states, error, trials.replays(replay.JUDGED_STEPS, skip=1))
        if not (follows or causes) and (outcomes := trials.successes()):
            succeeds = 2 * sum(outcomes) > len(outcomes)
            verdict = ", so the actions fit the task, though by another path" if succeeds else ""
            say(f"  replayed to their end, {sum(outcomes)} of {len(outcomes)} succeed{verdict}")
    elif trials.begins_late():
        causes = [replay.RECORDED_LATE]
    else:
        say(
            "  no replay: the episodes' starts cannot be restored. To allow it, save the seed of "
            "each episode's reset as `seed`, or give the simulator a set_start method "
            "(docs/tasks.md)."
        )
    if misplaced or not follows:
        causes = causes or observations.check_scaling(states, fit.resets, misplaced)
    swaps = [] if causes else observations.check_order(states, fit.resets, misplaced)
    bounds = actions.check_bounds(episodes, task)
    if not (causes or swaps or follows or succeeds) and task.n_choices is None:
        steps = trials.recorded_steps(), trials.random_steps(task)
        causes = actions.check_meaning(states, *steps)
        effects = actions.check_effect(states, *steps)
        bounds = [] if causes else bounds
    fit.findings += causes + swaps + bounds
    if causes or (swaps and misplaced):  # a swap that only motion suggests is less sure
        return
    if misplaced:
        fit.findings.append(
            f"The task's episodes do not begin as the data's do, in {states.name(misplaced)}: "
            f"{observations.describe_starts(states, fit.resets, misplaced)}. Check that this is "
            "the right task, and that env.obs_map gives the data's order and units."
        )
    if fit.replay_error is None:
        fit.findings += effects
    elif not (follows or succeeds):
        fit.findings.append(replay.describe_drift(states, fit.replays, fit.replay_error))
    elif follows and not cfg.reward_from_success:
        fit.findings += replay.check_rewards(states, episodes, fit.replays)


def _check_name(recorded: str | None, cfg: EnvConfig) -> list[str]:
    """Versions aside. A class has no id to compare."""
    name = str(cfg.kwargs.get("env_name") or cfg.name)
    if not recorded or cfg._target_ or bare_name(recorded) == bare_name(name):
        return []
    return [
        f"The file says that it was recorded in {recorded}, and the task is {name}. Unless that "
        "is the same task by another name, this is the wrong task: choose the one it names."
    ]


def _check_unseen(source: Source, episodes: Episodes, task: Spaces) -> list[str]:
    """A key that each side has under its own name would silently go unused."""
    unfed = [name for name in task.obs if name not in {*episodes.obs, *episodes.left_out}]
    # Two keys may be the same thing if they are of one size, or are both images.
    sizes = ["image" if name in task.images else math.prod(task.obs[name]) for name in unfed]
    unused = [
        name
        for name, why in episodes.left_out.items()
        if why == NOT_IN_TASK and _size(source.obs[name]) in sizes
    ]
    if not unused or len(unfed) > _MOST_SPARE_KEYS:
        return []
    return [
        f"The data's {unused} are not in the task, whose {unfed} are not in the data, so the "
        "policy will see neither. If some are the same thing, match them in env.obs_map."
    ]


def _size(column: Column) -> int | str:
    return "image" if image_shape(column) else math.prod(column.shape)


def first_frames(episodes: Episodes, cameras: list[str], shown: list[int]) -> dict[str, np.ndarray]:
    spans = [Span(episodes.places[episode], 0, 1) for episode in shown]
    return {name: channels_last(episodes.obs[name].read(spans)) for name in cameras}


def channels_last(frames: np.ndarray) -> np.ndarray:
    return frames.transpose(0, 2, 3, 1) if channels_first(frames.shape[1:]) else frames
