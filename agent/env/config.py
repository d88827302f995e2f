"""The config keys of the task: `env.*`."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

from ...model.expressions import parse_transform
from ...util.errors import UserError
from ...util.schema import key
from .obs_map import parse_obs_map


@dataclass(frozen=True)
class EnvConfig:
    task: str | None = key(None, "The task's name. Set by `task=`.")
    name: str | None = key(None, "A gymnasium id. `module:ID` imports the module first.")
    _target_: str | None = key(None, "In place of an id: your class or function, as `module.name`.")
    kwargs: dict[str, Any] = key({}, "Passed to the environment.")
    wrappers: list[Any] = key(
        [], "Wrapper classes, each `module.Class` or `{_target_:module.Class,arg:value}`."
    )
    vectorized: bool = key(False, "The id or function makes a vector environment of `num_envs`.")
    max_episode_steps: int | None = key(None, "The time limit; null: the id's own.", low=1)
    success_key: str | None = key(None, "The `info` entry that is true on success.")
    success_at_end: bool = key(False, "Count success only on an episode's last step.")
    end_on_success: bool = key(False, "Success terminates the episode.")
    reward_from_success: bool = key(False, "The reward is 1 on a successful step, and else 0.")
    obs_map: dict[str, Any] = key({}, "Each dataset key, made from the simulator's; empty: as is.")
    transforms: list[str] = key([], "Sines, differences and relative actions for a new policy.")
    n_envs: int = key(40, "Training environments.", low=1)
    n_workers: int | None = key(
        None, "Simulator processes; 0: none; null: threads, or a process per core.", low=0
    )
    step_timeout: float = key(
        300.0, "A simulator that takes longer over one chunk or reset is restarted.", above=0
    )

    def completed(self) -> Self:
        """Messages and jobs know the task by its name."""
        return replace(self, name=self.name or self._target_)

    def check(self, prefix: str) -> None:
        for wrapper in self.wrappers:
            target = wrapper.get("_target_") if isinstance(wrapper, dict) else wrapper
            if not isinstance(target, str):
                raise UserError(
                    f"{prefix}wrappers holds {wrapper!r}. Give each wrapper as module.Class, "
                    "or as {_target_:module.Class,arg:value}."
                )
        if self._target_ and self.name not in (None, self._target_):
            raise UserError(
                f"{prefix}name={self.name} and {prefix}_target_={self._target_} each name an "
                "environment. Keep one, with task=gym."
            )
        if self.name is None and self.task is not None:
            raise UserError(
                f"task={self.task} needs an environment. "
                f"Add {prefix}name=ID, or {prefix}_target_=module.Class."
            )
        for option in ("success_at_end", "end_on_success", "reward_from_success"):
            if self.name and getattr(self, option) and self.success_key is None:
                raise UserError(
                    f"{prefix}{option} needs a success signal. Set {prefix}success_key."
                )
        parse_obs_map(self.obs_map)
        for transform in self.transforms:
            parse_transform(transform)

    def check_target(self, target_success: float | None) -> None:
        if target_success is not None and self.success_key is None:
            raise UserError("train.target_success needs a task with success. Set env.success_key.")

    def judge(self, reward: Any, terminated: Any, truncated: Any, success: Any) -> tuple[Any, ...]:
        """A step's reward, termination and success under the options. Takes scalars or arrays."""
        if self.end_on_success:
            terminated = terminated | success
        if self.success_at_end:
            success = success & (terminated | truncated)
        return 1.0 * success if self.reward_from_success else reward, terminated, success


# What the task is, as opposed to how one run steps it. Checkpoints carry these.
TASK_KEYS = [
    field.name
    for field in fields(EnvConfig)
    if field.name not in ("n_envs", "n_workers", "step_timeout")
]
