"""A few seconds of fine-tuning, to tell what the whole run would score, take and need."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

import torch
from tqdm import tqdm

from ....model.policy.base import Policy
from ....util.console import say
from ....util.memory import peak_megabytes, usable_megabytes
from ...env.make import time_limit
from ...eval.score import Score, describe_score
from ...finetune.config import PPOConfig
from ...finetune.ppo_agent import TrainPPOAgent
from ...finetune.tuning.settle import USUAL_LIMIT
from ...jobs.tool_configs import InspectConfig
from ...rollout.actors import Exploring

_TIMING_SECONDS = 2  # an iteration that takes this long is timed well enough
_SCORING_SECONDS = 12  # for each score
_FEWEST_EPISODES = 4
_COSTLY_STEP = 1e-3  # seconds: about what residual's updates cost for each step


def rehearse(cfg: InspectConfig) -> tuple[dict[str, Any], list[str]]:
    """result.json's entries, and the findings. Nothing is written."""
    shared = {f.name: getattr(cfg, f.name) for f in fields(PPOConfig) if hasattr(cfg, f.name)}
    own = {
        "job": "finetune",
        "base_policy_path": cfg.checkpoint,
        "train": replace(cfg.train, n_critic_warmup_itr=0),
        "resume": None,
    }
    trial = PPOConfig(**{**shared, **own})
    trial.check_combination()
    agent = TrainPPOAgent(trial)
    policy, weights = agent.policy, copy.deepcopy(agent.policy.state_dict())
    with agent.resources:
        agent.start()
        estimate, steps_per_second = _time_iterations(agent)
        limit = time_limit(cfg.env) or USUAL_LIMIT
        affordable = max(_FEWEST_EPISODES, int(_SCORING_SECONDS * steps_per_second / limit))
        n_episodes, began = min(cfg.n_episodes, affordable), time.perf_counter()
        policy.load_state_dict(weights)  # the rehearsal has trained it
        results = agent.play("report", n_episodes)
        base, per_episode = results.score, (time.perf_counter() - began) / n_episodes
        agent.calibrate(results, 0.0, "report")
        noisy = agent.play("report", n_episodes, Exploring(policy)).score
        findings = _check_scores(base, noisy, policy, lambda: agent.random_return(n_episodes))
        estimate["memory_mb"] += peak_megabytes()
    estimate["seconds"] = _run_seconds(agent.cfg, estimate, per_episode)
    say(f"{cfg.checkpoint} in {cfg.env.name}:")
    say(f"  without noise: {describe_score(base)}")
    say(f"  with exploration noise: {describe_score(noisy)}")
    say(
        f"  fine-tuning: about {estimate['seconds_per_iteration']:.2g} s for each iteration of "
        f"{estimate['steps_per_iteration']:,} steps, {tqdm.format_interval(estimate['seconds'])} "
        f"in all, using {estimate['memory_mb']:,.0f} MB of memory"
    )
    method = advise(estimate["simulator_seconds_per_step"], policy.settings.discrete)
    findings += _check_memory(estimate["memory_mb"])
    return {"base": base, "exploring": noisy, "estimate": estimate, "method": method}, findings


def advise(step: float, discrete: bool) -> str:
    """Say and return which job suits a task whose `step` takes this many seconds."""
    if discrete:
        method, reason = "finetune", "residual corrects only continuous actions"
    elif step > _COSTLY_STEP:
        method, reason = "residual", "finetune needs many more of them"
    else:
        method, reason = "finetune", "finetune can afford many. If it does not gain, try residual"
    say(f"  suggested method: {method}. A simulator step takes {1e3 * step:.2g} ms, and {reason}.")
    return method


def _time_iterations(agent: TrainPPOAgent) -> tuple[dict[str, Any], float]:
    """From ever longer iterations, up to the real one. Also the rollout's steps per second."""
    n_steps, full = 1, agent.cfg.train.n_steps
    agent.iterate(n_steps)  # the first pays for warming up
    while True:
        n_steps = min(full, 3 * n_steps)
        steps, began = agent.env_steps, time.perf_counter()
        metrics = agent.iterate(n_steps)
        steps, seconds = agent.env_steps - steps, time.perf_counter() - began
        if n_steps == full or seconds > _TIMING_SECONDS:
            break
    stretch = full / n_steps
    estimate = {
        "seconds_per_iteration": seconds * stretch,
        "steps_per_iteration": round(steps * stretch),
        "simulator_seconds_per_step": metrics["time/simulator"] / max(1, steps),
        "memory_mb": metrics.get("rollout_mb", 0) * (stretch - 1),
    }
    if agent.device.type == "cuda":
        estimate["gpu_memory_mb"] = estimate["memory_mb"] + torch.cuda.max_memory_reserved() / 1e6
    return estimate, steps / (metrics["time/sampling"] + metrics["time/simulator"])


def _run_seconds(cfg: PPOConfig, estimate: dict[str, Any], per_episode: float) -> float:
    """To the first of the run's limits, if no target is reached before."""
    train = cfg.train
    by_steps = (train.max_env_steps or math.inf) / max(1, estimate["steps_per_iteration"])
    each = estimate["seconds_per_iteration"] + per_episode * train.val_episodes / train.val_freq
    loop = min(min(train.n_train_itr or math.inf, by_steps) * each, train.max_seconds or math.inf)
    return float(loop + per_episode * (2 * cfg.n_episodes + train.val_episodes))


def _check_scores(
    base: Score, exploring: Score, policy: Policy, random_return: Callable[[], float]
) -> list[str]:
    n, noise = base["episodes"], policy.settings.exploration_std
    lower = f"Try a lower policy.noise_std than {noise}." if noise else "Try a lower noise."
    if base["success"] == exploring["success"] == 0:
        return [
            f"The policy succeeds in none of {n} episodes, so fine-tuning has only the reward's "
            "shaping to learn from. If the reward is sparse, pretrain longer or on more data, "
            "and inspect that data with the task."
        ]
    usual = base["success"]
    if usual and max(3 * exploring["success"], exploring["success_ci"][1]) < usual:
        return [
            f"Exploration noise cuts success from {base['success']:.0%} to "
            f"{exploring['success']:.0%}, which leaves little to learn from. {lower}"
        ]
    drop = base["return_ci"][0] - exploring["return_ci"][1]
    if drop > 0 and drop > 0.5 * abs(base["return"] - random_return()):
        return [
            f"Exploration noise cuts the return from {base['return']:,.1f} to "
            f"{exploring['return']:,.1f}, so training would start far below the base. {lower}"
        ]
    return []


def _check_memory(megabytes: float) -> list[str]:
    if megabytes < 0.9 * (limit := usable_megabytes()):
        return []
    return [
        f"Fine-tuning needs about {megabytes:,.0f} MB, and this machine has {limit:,.0f}. "
        "Lower env.n_envs or train.n_steps, or set encoder.freeze=true."
    ]
