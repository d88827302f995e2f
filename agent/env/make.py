"""Making one gymnasium environment from the config."""

import contextlib
import importlib
import io
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from ...model.spaces import Spaces
from ...util.errors import UserError, first_line
from ...util.imports import import_class, import_extra
from ..config.env import EnvConfig
from .spaces import describe

_EXTRAS = {"gymnasium_robotics": "adroit"}
# The ways in which environments and wrappers object to their arguments.
_REFUSALS = (gymnasium.error.Error, ImportError, TypeError, ValueError, OSError, AssertionError)
_MOST_PROBE_STEPS = 10_000


def find_spec(name: str) -> EnvSpec:
    module, _, env_id = name.rpartition(":")
    try:
        if module in _EXTRAS:
            with contextlib.redirect_stderr(io.StringIO()):  # it prints a notice in each process
                import_extra(module, _EXTRAS[module])
        elif module:
            importlib.import_module(module)
        return gymnasium.spec(env_id)
    except (gymnasium.error.Error, ImportError) as error:
        raise UserError(
            f"Cannot find env.name={name}: {first_line(error)}. Give a versioned gymnasium id, "
            "as module:ID if a module of yours registers it."
        ) from error


def make_env(cfg: EnvConfig, spec: EnvSpec) -> gymnasium.Env[Any, Any]:
    """`spec` is passed in so that a worker can make an id that only its parent registered."""
    try:
        env = gymnasium.make(
            spec, max_episode_steps=cfg.max_episode_steps, disable_env_checker=True, **cfg.kwargs
        )
    except _REFUSALS as error:
        raise UserError(
            f"Cannot make {cfg.name} with env.kwargs={cfg.kwargs}: {first_line(error)}."
        ) from error
    for wrapper in cfg.wrappers:
        arguments = dict(wrapper) if isinstance(wrapper, dict) else {"_target_": wrapper}
        target = arguments.pop("_target_")
        wrap = import_class(target, gymnasium.Wrapper, "env.wrappers")
        try:
            env = wrap(env, **arguments)
        except _REFUSALS as error:
            raise UserError(f"env.wrappers: cannot apply {target}: {first_line(error)}.") from error
    return env


def describe_env(cfg: EnvConfig) -> Spaces:
    assert cfg.name is not None
    with contextlib.closing(make_env(cfg, find_spec(cfg.name))) as env:
        spaces = describe(env.observation_space, env.action_space)
        if cfg.success_key is not None:
            _check_success_key(env, cfg)
        return spaces


def _check_success_key(env: gymnasium.Env[Any, Any], cfg: EnvConfig) -> None:
    """A mistyped key would otherwise show up much later, as 0% success."""
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(_MOST_PROBE_STEPS):
        _, _, terminated, truncated, info = env.step(env.action_space.sample())
        if cfg.success_key in info:
            return
        if terminated or truncated:
            raise UserError(
                f"env.success_key={cfg.success_key} was in no info of a whole episode of "
                f"{cfg.name}, whose last had {list(info)}. Name one of those, use null, or have "
                "the task report it on failure too."
            )
