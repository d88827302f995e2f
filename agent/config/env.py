"""The config keys of the task: `env.*`."""

from dataclasses import dataclass
from typing import Any

from ...util.errors import UserError
from ...util.schema import key


@dataclass
class EnvConfig:
    task: str | None = key(None, "The task's name. Set by `task=`.")
    name: str | None = key(None, "A gymnasium id. `module:ID` imports the module first.")
    kwargs: dict[str, Any] = key({}, "Passed to `gymnasium.make`.")
    wrappers: list[Any] = key(
        [], "Wrapper classes, each `module.Class` or `{_target_:module.Class,arg:value}`."
    )
    max_episode_steps: int | None = key(None, "The time limit; null: the id's own.", low=1)
    success_key: str | None = key(None, "The `info` entry that is true on success.")
    n_envs: int = key(40, "Training environments.", low=1)
    n_workers: int | None = key(
        None, "Simulator processes; 0: none; null: threads, or a process per core.", low=0
    )
    step_timeout: float = key(
        300.0, "A simulator process that takes longer over one step or reset is restarted.", above=0
    )

    def check(self, prefix: str) -> None:
        for wrapper in self.wrappers:
            target = wrapper.get("_target_") if isinstance(wrapper, dict) else wrapper
            if not isinstance(target, str):
                raise UserError(
                    f"{prefix}wrappers holds {wrapper!r}. Give each wrapper as module.Class, "
                    "or as {_target_:module.Class,arg:value}."
                )
        if self.name is None and self.task is not None:
            raise UserError(f"task={self.task} needs a gymnasium id. Add {prefix}name=ID.")
