"""Choosing how to step a task. Every choice gives the same episodes."""

import math
import time
from contextlib import closing

import numpy as np
from gymnasium.envs.registration import EnvSpec

from .adapters import ADAPTERS
from .base import VectorEnv, View
from .config import EnvConfig
from .local import LocalEnvs
from .make import describe_task, held_batch, is_native, lone_env, make_env, make_native, task_spec
from .native import NativeEnvs
from .processes import ProcessEnvs
from .single import SingleEnv
from .watchdog import SimulatorTimeout, Watchdog

# Messaging the workers takes about this long, so quicker vector steps stay in this process.
_MESSAGE_SECONDS = 1e-3
# On one core, a worker's only use is that it can be killed if it hangs in compiled code. That
# pays when a vector step takes this many times as long as the messages.
_ONE_CORE_FACTOR = 20


def has_one_instance(cfg: EnvConfig) -> bool:
    """Whether all that a process does with the task must take turns in one instance of it."""
    return cfg.n_envs == 1 or (is_native(cfg, task_spec(cfg)) and describe_task(cfg).batched)


def make_vector_env(
    cfg: EnvConfig, view: View, n_envs: int, chunk_steps: int, n_cores: int
) -> VectorEnv:
    """`n_envs` environments, or the `env.n_envs` of the process's one instance."""
    if not has_one_instance(cfg):
        return make_own_vector_env(cfg, view, n_envs, chunk_steps, n_cores)
    spec = task_spec(cfg)
    if cfg.n_envs == 1:
        return LocalEnvs(cfg, spec, view, lone_env)
    return NativeEnvs(cfg, held_batch(cfg, spec), view, owned=False)


def make_own_vector_env(
    cfg: EnvConfig, view: View, n_envs: int, chunk_steps: int, n_cores: int
) -> VectorEnv:
    spec, n_workers = task_spec(cfg), cfg.n_workers
    if is_native(cfg, spec):
        return NativeEnvs(cfg, make_native(cfg, spec, n_envs), view, owned=True)
    if n_workers is None:
        if "mujoco" in str(spec.entry_point):
            from . import locomotion  # late, since it imports MuJoCo

            if locomotion.supports(cfg, spec):
                return locomotion.LocomotionEnvs(cfg, spec, view, n_envs, n_cores)
        wanted = _needs_processes(cfg, spec, view, n_envs, chunk_steps, n_cores)
        n_workers = n_cores if wanted else 0
    if n_workers == 0:
        return LocalEnvs(cfg, spec, view)
    return ProcessEnvs(cfg, spec, view, min(n_workers, n_envs))


def _needs_processes(
    cfg: EnvConfig, spec: EnvSpec, view: View, n_envs: int, chunk_steps: int, n_cores: int
) -> bool:
    if cfg.step_timeout < EnvConfig().step_timeout:  # the user expects hangs
        return True
    parallel = min(n_cores, n_envs) > 1
    if spec.id in ADAPTERS:  # all are slow, and slow to build for a trial
        return parallel
    seconds = _seconds_per_step(cfg, spec, view) * n_envs * chunk_steps
    return seconds > _MESSAGE_SECONDS * (1 if parallel else _ONE_CORE_FACTOR)


def _seconds_per_step(cfg: EnvConfig, spec: EnvSpec, view: View) -> float:
    times, env = [], SingleEnv(make_env(cfg, spec), cfg, view)
    try:
        with Watchdog(cfg.step_timeout).watching(), closing(env):
            env.reset(0)
            env.action_space.seed(0)
            for _ in range(5):
                chunk, start = np.array([env.action_space.sample()]), time.perf_counter()
                outcome = env.run(chunk)
                times.append(time.perf_counter() - start)
                if outcome.ended:
                    break
    except SimulatorTimeout:
        return math.inf
    return float(np.median(times))
