"""The config keys of demonstrations: `dataset.*`."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from ...util.errors import UserError
from ...util.schema import key, section
from .cleaning.config import CleaningConfig


@dataclass(frozen=True)
class DatasetConfig:
    path: Any = key(
        None, "A file, folder or glob in any format of docs/data.md, or a list of them."
    )
    weights: list[float] | None = key(
        None, "Each listed dataset's share of the batches; null: by its size.", low=0
    )
    task: Any = key(
        None, "One of a LeRobot dataset's tasks, by number or words; null: condition on them."
    )
    episodes: Any = key(None, "The first N, a list of numbers, or a robomimic mask; null: all.")
    action_keys: list[str] | None = key(
        None, "Arrays that make up the action, side by side; null: `actions` or `action`."
    )
    image_size: list[int] | None = key(
        None, "`[height,width]`; null: the task's, or at most 128 on the short side.", low=1
    )
    cache_dir: str | None = key(None, "Where decoded images go; null: `~/.cache/policytune`.")
    held_out: float = key(
        0.05, "Share of episodes kept for `val_loss`, rounded to whole ones.", low=0, high=0.5
    )
    action_scaling: Literal["data", "bounds"] = key(
        "data", "Scale actions by the data's range or the action space's bounds."
    )
    relative_actions: list[str] | None = key(
        None, "Transforms such as `action[0:2] - state[0:2]`; null: found from the data."
    )
    clean: CleaningConfig = section(CleaningConfig)

    def completed(self) -> "DatasetConfig":
        """A folder may be named 7."""
        if isinstance(self.path, list):
            return replace(self, path=[str(x) if type(x) is int else x for x in self.path])
        return replace(self, path=str(self.path)) if type(self.path) is int else self

    def check(self, prefix: str) -> None:
        paths = self.path if isinstance(self.path, list) else [self.path]
        if self.path is not None and not (paths and all(isinstance(x, str) for x in paths)):
            raise UserError(
                f"{prefix}path must be a path, a glob or a list such as [a,b], but is "
                f"{self.path!r}."
            )
        if self.weights is not None and (len(self.weights) != len(paths) or not any(self.weights)):
            raise UserError(
                f"{prefix}weights={self.weights} must give one number for each entry of "
                f"{prefix}path, which has {len(paths)}, and not all may be 0."
            )
        if not (self.task is None or type(self.task) in (int, str)):
            raise UserError(f"{prefix}task must be a number or text, but is {self.task!r}.")
        chosen = self.episodes
        listed = isinstance(chosen, list) and chosen and all(type(n) is int for n in chosen)
        counted = type(chosen) is int and chosen > 0
        if not (listed or counted or isinstance(chosen, str | None)):
            raise UserError(
                f"{prefix}episodes cannot be {chosen!r}. Give a count such as 50, a list of "
                "episode numbers such as [0,3,4], or the name of a robomimic mask."
            )
        if self.image_size is not None and len(self.image_size) != 2:
            raise UserError(f"{prefix}image_size must be [height,width], not {self.image_size}.")
