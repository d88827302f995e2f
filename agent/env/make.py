"""Making one gymnasium environment from the config."""

import contextlib
import copy
import importlib
import inspect
import io
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import VectorEnv, VectorWrapper

from ...model.spaces import Spaces
from ...util.console import warn
from ...util.errors import UserError, first_line
from ...util.imports import import_class, import_extra, import_name
from .adapters import ADAPTERS, MANISKILL
from .batched import Batched, ordinary_tensors
from .config import TASK_KEYS, EnvConfig
from .instance import Held, hold, release
from .mapping import KeyMap, cameras_of, needs_render
from .probe import SuccessKeyCheck, check_batch_seeding, check_seeding, check_success_key
from .render import Renderable, own_renderer
from .robosuite_task import ROBOSUITE, robosuite_limit
from .unbatch import Unbatched
from .watchdog import SimulatorTimeout, Watchdog

_EXTRAS = {
    "gymnasium_robotics": "adroit",
    "gym_pusht": "pusht",
    "metaworld": "metaworld",
    "mani_skill.envs": "maniskill",
}
# What environments and wrappers raise for bad arguments.
_ARGUMENT_ERRORS = (
    gymnasium.error.Error,
    ImportError,
    TypeError,
    ValueError,
    OSError,
    AssertionError,
)


class Task(NamedTuple):
    """What only building a task tells."""

    spaces: Spaces
    batched: bool  # one instance holds all `env.n_envs` copies, for training and evaluation
    seeded: bool  # a seed fixes an episode, as far as is known
    limit: int | None  # the time limit that a vector environment states


_described: dict[str, Task] = {}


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
        if any(each.entry_point.startswith("mani_skill.") for each in spec.additional_wrappers):
            return replace(ADAPTERS[MANISKILL], kwargs={"task": spec.id})
        return spec
    if not callable(target := import_name(cfg._target_, "env._target_")):
        raise UserError(f"env._target_: {cfg._target_!r} is neither a class nor a function.")
    if isinstance(target, type) and not issubclass(target, gymnasium.Env | VectorEnv):
        raise UserError(f"env._target_: {cfg._target_!r} must be a subclass of gymnasium.Env.")
    if cfg.vectorized or (isinstance(target, type) and issubclass(target, VectorEnv)):
        return EnvSpec("Target-v0", vector_entry_point=target)
    return EnvSpec("Target-v0", target)


def time_limit(cfg: EnvConfig) -> int | None:
    spec = task_spec(cfg)
    limit = cfg.max_episode_steps or spec.max_episode_steps
    return describe_task(cfg).limit if not limit and is_native(cfg, spec) else limit


def is_native(cfg: EnvConfig, spec: EnvSpec) -> bool:
    return cfg.vectorized or spec.entry_point is None


def make_env(cfg: EnvConfig, spec: EnvSpec, frames: bool = False) -> gymnasium.Env[Any, Any]:
    """`spec` is passed in so that a worker can make an id that only its parent registered."""
    if is_native(cfg, spec):
        return Unbatched(make_native(cfg, spec, 1, frames), cfg.max_episode_steps)
    with _making(cfg), own_renderer(spec.entry_point):
        kwargs = _kwargs(cfg, spec.entry_point, frames or needs_render(cfg.obs_map))
        env = gymnasium.make(
            spec, max_episode_steps=cfg.max_episode_steps, disable_env_checker=True, **kwargs
        )
    return _wrap(env, cfg, gymnasium.Wrapper)


def make_renderable_env(cfg: EnvConfig, spec: EnvSpec) -> gymnasium.Env[Any, Any]:
    """The task, with a `render()` that gives [H, W, 3] uint8 or says why it cannot."""
    return Renderable(make_env(cfg, spec, frames=True))


def make_native(cfg: EnvConfig, spec: EnvSpec, n_envs: int, frames: bool = False) -> Batched:
    """Not by `gymnasium.make_vec`, which refuses ManiSkill's ids and overwrites EnvPool's spec."""
    with _making(cfg), ordinary_tensors(), own_renderer(spec.vector_entry_point):
        if (maker := spec.vector_entry_point) is None:
            raise ValueError("env.vectorized is set, but its id has no vector_entry_point")
        if needs_render(cfg.obs_map):
            raise ValueError("a vector environment must give its images as observations")
        kwargs = {**copy.deepcopy(spec.kwargs), **_kwargs(cfg, maker, frames)}
        if limit := cfg.max_episode_steps if spec.id in ADAPTERS else spec.max_episode_steps:
            kwargs.setdefault("max_episode_steps", limit)
        create = load_env_creator(maker) if isinstance(maker, str) else maker
        envs: Any = create(num_envs=n_envs, **kwargs)
        if not isinstance(envs, VectorEnv) and hasattr(getattr(envs, "unwrapped", 0), "num_envs"):
            from .adapters.isaaclab import IsaacLab  # late, since it imports torch

            envs = IsaacLab(envs)  # a gymnasium.Env that is batched all the same
        if not isinstance(envs, VectorEnv) or envs.num_envs != n_envs:
            raise ValueError(f"it gave {envs}, not a gymnasium VectorEnv of num_envs={n_envs}")
    return Batched(_wrap(envs, cfg, VectorWrapper))


def held_batch(cfg: EnvConfig, spec: EnvSpec) -> Batched:
    return hold(cfg, lambda: make_native(cfg, spec, cfg.n_envs))


def lone_env(cfg: EnvConfig, spec: EnvSpec) -> gymnasium.Env[Any, Any]:
    """The one instance of `env.n_envs=1`. It may be a robot, and so is never probed."""
    env = Held(hold(cfg, lambda: make_env(cfg, spec)))
    return env if cfg.success_key is None else SuccessKeyCheck(env, cfg)


@contextlib.contextmanager
def trial_env(cfg: EnvConfig, limit: int) -> Iterator[tuple[gymnasium.Env[Any, Any], EnvConfig]]:
    """A plain environment and its config. It has this time `limit`, unless it is the only one."""
    spec = task_spec(cfg)
    if cfg.n_envs == 1:
        yield lone_env(cfg, spec), cfg
    elif describe_task(cfg).batched:
        yield Unbatched(held_batch(cfg, spec), cfg.max_episode_steps), cfg
    else:
        patient = replace(cfg, max_episode_steps=limit)
        with contextlib.closing(make_env(patient, spec)) as env:
            yield env, patient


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
    """The task's spaces, under the dataset's keys."""
    return copy.deepcopy(describe_task(cfg).spaces)


def describe_task(cfg: EnvConfig) -> Task:
    """A task is built and tried for this once per process."""
    if (task := _identity(cfg)) not in _described:
        _described[task] = _describe(cfg, task_spec(cfg))
    return _described[task]


def is_known_to_ignore_seeds(cfg: EnvConfig) -> bool:
    return (task := _described.get(_identity(cfg))) is not None and not task.seeded


def _identity(cfg: EnvConfig) -> str:
    return repr([task_spec(cfg), cfg.n_envs == 1, *(getattr(cfg, name) for name in TASK_KEYS)])


def _describe(cfg: EnvConfig, spec: EnvSpec) -> Task:
    if cfg.n_envs == 1:
        env = lone_env(cfg, spec)
        limit = getattr(env.unwrapped, "max_episode_steps", None)
        return Task(spaces_of(env, cfg)[0], batched=False, seeded=True, limit=limit)
    if is_native(cfg, spec):
        if not (sim := held_batch(cfg, spec)).seeds_each:
            env = Unbatched(sim, cfg.max_episode_steps)
            spaces, keys = spaces_of(env, cfg)
            with _trying(cfg):
                check_success_key(env, cfg)
                check_batch_seeding(sim, cfg, keys)
            return Task(spaces, batched=True, seeded=False, limit=sim.limit)
        release()  # gymnasium's own vectors hold plain environments, and there may be many

    def another() -> Any:
        return make_native(cfg, spec, 2) if is_native(cfg, spec) else make_env(cfg, spec)

    with contextlib.closing(make_env(cfg, spec)) as env:
        (spaces, keys), seeded = spaces_of(env, cfg), True
        with _trying(cfg):
            check_success_key(env, cfg)
            seeded = check_seeding(env, cfg, keys, another)
    return Task(spaces, batched=False, seeded=seeded, limit=None)


def spaces_of(env: gymnasium.Env[Any, Any], cfg: EnvConfig) -> tuple[Spaces, KeyMap]:
    keys = KeyMap(cfg.obs_map, env.observation_space, cameras_of(env))
    if keys.drawn:
        env.reset(seed=0)
    return keys.describe(env.action_space), keys


@contextlib.contextmanager
def _trying(cfg: EnvConfig) -> Iterator[None]:
    try:
        with Watchdog(cfg.step_timeout).watching():
            yield
    except SimulatorTimeout as cause:  # a run survives hangs, so let it begin
        warn(f"{cfg.name} hung in the checks before the run, so they are skipped. {cause}")
