"""Making one gymnasium environment from the config."""

import contextlib
import copy
import importlib
import inspect
import io
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import VectorEnv, VectorWrapper

from ...model.spaces import Spaces
from ...util.console import warn
from ...util.errors import UserError, first_line
from ...util.imports import import_class, import_extra, import_name
from .adapters import ADAPTERS
from .config import TASK_KEYS, EnvConfig
from .mapping import KeyMap, cameras_of, needs_render
from .probe import check_seeding, check_success_key
from .render import Renderable
from .robosuite_task import ROBOSUITE, robosuite_limit
from .unbatch import Unbatched
from .watchdog import SimulatorTimeout, Watchdog

_EXTRAS = {"gymnasium_robotics": "adroit", "gym_pusht": "pusht", "metaworld": "metaworld"}
# What environments and wrappers raise for bad arguments.
_ARGUMENT_ERRORS = (
    gymnasium.error.Error,
    ImportError,
    TypeError,
    ValueError,
    OSError,
    AssertionError,
)

_described: dict[str, Spaces] = {}


def find_spec(name: str) -> EnvSpec:
    module, _, env_id = name.rpartition(":")
    try:
        if module in _EXTRAS:
            with contextlib.redirect_stderr(io.StringIO()):  # it prints a notice in each process
                import_extra(module, _EXTRAS[module])
        elif module:
            importlib.import_module(module)
        return ADAPTERS.get(env_id) or gymnasium.spec(env_id)
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        if isinstance(error, UserError):
            raise
        raise UserError(
            f"Cannot find env.name={name}: {first_line(error)}. Give a versioned gymnasium id, "
            "as module:ID if a module of yours registers it, or a class as env._target_."
        ) from error


def task_spec(cfg: EnvConfig) -> EnvSpec:
    """How the task is made. A natively vectorised one has only a `vector_entry_point`."""
    if cfg._target_ is None:
        assert cfg.name is not None
        spec = find_spec(cfg.name)
        if spec.id == ROBOSUITE:
            return replace(spec, max_episode_steps=robosuite_limit(cfg.kwargs.get("env_name")))
        return spec
    if not callable(target := import_name(cfg._target_, "env._target_")):
        raise UserError(f"env._target_: {cfg._target_!r} is neither a class nor a function.")
    if isinstance(target, type) and not issubclass(target, gymnasium.Env | VectorEnv):
        raise UserError(f"env._target_: {cfg._target_!r} must be a subclass of gymnasium.Env.")
    if cfg.vectorized or (isinstance(target, type) and issubclass(target, VectorEnv)):
        return EnvSpec("Target-v0", vector_entry_point=target)
    return EnvSpec("Target-v0", target)


def time_limit(cfg: EnvConfig) -> int | None:
    return cfg.max_episode_steps or task_spec(cfg).max_episode_steps


def is_native(cfg: EnvConfig, spec: EnvSpec) -> bool:
    return cfg.vectorized or spec.entry_point is None


def make_env(cfg: EnvConfig, spec: EnvSpec, frames: bool = False) -> gymnasium.Env[Any, Any]:
    """`spec` is passed in so that a worker can make an id that only its parent registered."""
    if is_native(cfg, spec):
        return Unbatched(make_native(cfg, spec, 1, frames), cfg.max_episode_steps)
    with _making(cfg):
        kwargs = _kwargs(cfg, spec.entry_point, frames or needs_render(cfg.obs_map))
        env = gymnasium.make(
            spec, max_episode_steps=cfg.max_episode_steps, disable_env_checker=True, **kwargs
        )
    return _wrap(env, cfg, gymnasium.Wrapper)


def make_renderable_env(cfg: EnvConfig, spec: EnvSpec) -> gymnasium.Env[Any, Any]:
    """The task, with a `render()` that gives [H, W, 3] uint8 or says why it cannot."""
    return Renderable(make_env(cfg, spec, frames=True))


def make_native(cfg: EnvConfig, spec: EnvSpec, n_envs: int, frames: bool = False) -> Any:
    with _making(cfg):
        if spec.vector_entry_point is None:
            raise ValueError("env.vectorized is set, but its id has no vector_entry_point")
        if needs_render(cfg.obs_map):
            raise ValueError("a vector environment must give its images as observations")
        kwargs = _kwargs(cfg, spec.vector_entry_point, frames)
        envs = gymnasium.make_vec(spec, n_envs, "vector_entry_point", **kwargs)
        if not isinstance(envs, VectorEnv) or envs.num_envs != n_envs:
            raise ValueError(f"it gave {envs}, not a gymnasium VectorEnv of num_envs={n_envs}")
    return _wrap(envs, cfg, VectorWrapper)


@contextlib.contextmanager
def _making(cfg: EnvConfig) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except _ARGUMENT_ERRORS as error:
        cause = first_line(error).split(" was raised from the environment creator")[0]
        raise UserError(f"Cannot make {cfg.name} with env.kwargs={cfg.kwargs}: {cause}.") from error


def _kwargs(cfg: EnvConfig, entry_point: Any, frames: bool) -> dict[str, Any]:
    kwargs = copy.deepcopy(cfg.kwargs)
    if frames:
        creator = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
        takes = inspect.signature(creator).parameters.values()
        if any(each.name == "render_mode" or each.kind is each.VAR_KEYWORD for each in takes):
            kwargs["render_mode"] = "rgb_array"
    return kwargs


def _wrap(env: Any, cfg: EnvConfig, base: type) -> Any:
    for wrapper in cfg.wrappers:
        arguments = dict(wrapper) if isinstance(wrapper, dict) else {"_target_": wrapper}
        target = arguments.pop("_target_")
        wrap = import_class(target, base, "env.wrappers")
        try:
            env = wrap(env, **arguments)
        except _ARGUMENT_ERRORS as error:
            raise UserError(f"env.wrappers: cannot apply {target}: {first_line(error)}.") from error
    return env


def describe_env(cfg: EnvConfig) -> Spaces:
    """The task's spaces, under the dataset's keys. A task is built for this once per process."""
    spec = task_spec(cfg)
    task = repr([spec, *(getattr(cfg, name) for name in TASK_KEYS)])
    if task not in _described:
        with contextlib.closing(make_env(cfg, spec)) as env:
            spaces, keys = spaces_of(env, cfg)
            _probe(env, cfg, spec, keys)
        _described[task] = spaces
    return copy.deepcopy(_described[task])


def spaces_of(env: gymnasium.Env[Any, Any], cfg: EnvConfig) -> tuple[Spaces, KeyMap]:
    keys = KeyMap(cfg.obs_map, env.observation_space, cameras_of(env))
    if keys.drawn:
        env.reset(seed=0)
    return keys.describe(env.action_space), keys


def _probe(env: gymnasium.Env[Any, Any], cfg: EnvConfig, spec: EnvSpec, keys: KeyMap) -> None:
    def another() -> Any:
        return make_native(cfg, spec, 2) if is_native(cfg, spec) else make_env(cfg, spec)

    try:
        with Watchdog(cfg.step_timeout).watching():
            if cfg.success_key is not None:
                check_success_key(env, cfg)
            check_seeding(env, cfg, keys, another)
    except SimulatorTimeout as cause:  # a run survives hangs, so let it begin
        warn(f"A first trial of {cfg.name} was given up. {cause}")
