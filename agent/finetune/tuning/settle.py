"""From a config with `auto` keys to one that holds numbers only."""

import math
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from ....model.policy.settings import DiffusionSettings, PolicySettings
from ....util.scheduler import SchedulerConfig
from ....util.schema import AUTO
from ...env.make import time_limit
from ...env.vector import has_one_instance
from ...eval.calibration import LEVELS
from ...run.width import rollout_steps, width
from ..config import NOMINAL_LR, PPOConfig

Config = TypeVar("Config", bound=PPOConfig)

USUAL_LIMIT = 1000  # steps, for a task that states none
_EVALUATION_STEPS = 20_000
_MOST_EPISODES = 1024
_LOOK_AHEAD = 40  # steps of real reward in an advantage, where the task has a goal
_VAL_FREQ, EARLY_EVALUATIONS = 20, (5, 10)  # iterations
_CHUNKS_PER_BATCH = 320
# A diffusion policy's ratio is the mean over a chunk's numbers, so a short chunk moves it most.
_CHUNK_CLIP_RANGE, _LEAST_CLIP_RANGE = 0.24, 0.02
_HIGH_LEVELS = (0.3, 0.5)


class TaskDefaults(NamedTuple):
    gamma: float
    gae_lambda: float
    n_steps: int
    val_episodes: int


def task_defaults(limit: int | None, chunk: int, has_goal: bool, noisy: bool) -> TaskDefaults:
    """A task with a goal is judged by how an episode ends, so both horizons span a whole one.

    Any other pays as it goes: short horizons then give less noise and more frequent updates. The
    shortest suit only a `noisy` policy. With little noise, it would risk a fall for a quick gain.
    """
    limit = limit or USUAL_LIMIT
    chunks = math.ceil(limit / chunk)
    if has_goal:  # with a shorter look ahead, the policy follows the critic's errors
        longest, gae_lambda = 1000.0, round(max(0.9, 1 - chunk / _LOOK_AHEAD), 3)
    elif noisy:
        longest, gae_lambda = max(33, 50 / chunk), 0.9 if chunk == 1 else 0.85
    else:
        longest, gae_lambda = 100, 0.95
    horizon = min(max(chunks, 20), longest)
    return TaskDefaults(
        gamma=round(1 - 1 / horizon, 4),
        gae_lambda=gae_lambda,
        n_steps=min(max(chunks, 32), 128) if has_goal else 32,
        val_episodes=32 * min(max(_EVALUATION_STEPS // (32 * limit), 1), 4),  # whole batches
    )


def _for_copies(usual: TaskDefaults, cfg: PPOConfig) -> dict[str, Any]:
    """Many environments make a rollout shorter, and a batched simulator changes evaluation."""
    n_envs, val_freq, val_episodes = cfg.env.n_envs, _VAL_FREQ, usual.val_episodes
    n_steps = (
        rollout_steps(usual.n_steps, n_envs) if cfg.train.n_steps == AUTO else cfg.train.n_steps
    )
    if n_envs > 1 and has_one_instance(cfg.env):
        # An evaluation ends all episodes, so a whole one must fit between two. And it steps every
        # copy anyway, while unpaired comparisons need more episodes.
        limit = time_limit(cfg.env) or USUAL_LIMIT
        val_freq = max(val_freq, math.ceil(limit / (n_steps * cfg.policy.executed)))
        val_episodes = max(val_episodes, min(n_envs, _MOST_EPISODES))
    return {"n_steps": n_steps, "val_freq": val_freq, "val_episodes": val_episodes}


def tuned_steps(policy: DiffusionSettings) -> int | None:
    """A predicted clean chunk hardly depends on earlier noise, so only its last step is tuned."""
    return 1 if policy.predict == "x0" and not policy.ddim_steps else None


def bears_high_noise(policy: PolicySettings) -> bool:
    """With one tuned step, the noise is simply added to the action, and the policy soon adapts."""
    return isinstance(policy, DiffusionSettings) and policy.tuned_steps == 1


def noise_levels(policy: PolicySettings) -> list[float]:
    return policy.noise_levels([*LEVELS, *(_HIGH_LEVELS if bears_high_noise(policy) else ())])


def settle(cfg: Config, action_dim: int) -> tuple[Config, set[str]]:
    """Also the names that were `auto`. Those that training finds get a stand-in until it has."""
    has_goal, levels = cfg.env.success_key is not None, noise_levels(cfg.policy)
    limit, chunk = time_limit(cfg.env), cfg.policy.executed
    usual = task_defaults(limit, chunk, has_goal, bears_high_noise(cfg.policy))
    decisions = min(getattr(cfg.policy, "tuned_steps", 1), 2)
    values: dict[str, Any] = {
        **usual._asdict(),
        **_for_copies(usual, cfg),
        "batch_size": round(_CHUNKS_PER_BATCH * decisions * width(cfg.env.n_envs)),
        "clip_range": max(_LEAST_CLIP_RANGE, round(_CHUNK_CLIP_RANGE / (chunk * action_dim), 3)),
        "actor_lr": NOMINAL_LR,
        "n_critic_warmup_itr": 0,
        "noise_std": levels[-1] if levels else None,
    }
    train, policy, objective = (
        {name: x for name, x in values.items() if getattr(keys, name, None) == AUTO}
        for keys in (cfg.train, cfg.policy, cfg.objective)
    )
    names = {*train, *policy, *objective} - cfg.train.needless_tuning
    names -= set() if levels else {"noise_std"}
    if policy and isinstance(cfg.policy, DiffusionSettings):
        policy["shift_clamp"] = True  # DPPO's policies come without, and low floors need it
    if cfg.finetunes and "actor_lr" in names and cfg.train.actor_lr_scheduler == SchedulerConfig():
        train["actor_lr_scheduler"] = SchedulerConfig(linear=True)
    sections = {"train": train, "policy": policy, "objective": objective}
    settled = {name: replace(getattr(cfg, name), **keys) for name, keys in sections.items()}
    return replace(cfg, **settled), names
