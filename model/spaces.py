"""What a policy sees and does, in terms that environments, datasets and checkpoints share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ..util.errors import UserError

ROTATION_SIZES = {"angle": 1, "quaternion": 4, "rotation vector": 3}


class Rotation(NamedTuple):
    """Numbers that jump although the rotation that they stand for does not."""

    key: str | None  # the observation that holds them; None for the action
    start: int  # counted over that key's numbers in row order
    kind: str  # one of ROTATION_SIZES
    # An angle, or a quaternion, that the data keeps near. Without one, learning takes more numbers.
    centre: list[float] | None = None
    low: float = -math.pi  # an angle runs from here, for one period
    period: float = math.tau
    positive: int | None = None  # the part of a quaternion that is never negative

    @property
    def stop(self) -> int:
        return self.start + ROTATION_SIZES[self.kind]

    @property
    def name(self) -> str:
        span = self.start if self.kind == "angle" else f"{self.start}:{self.stop}"
        return f"{'action' if self.key is None else self.key}[{span}]"


@dataclass(frozen=True)
class Spaces:
    obs: dict[str, list[int]]  # the shape of one step, by key
    action_shape: list[int]  # [] for a single discrete choice
    images: list[str] = field(default_factory=list)  # the keys that hold uint8 images
    # For each discrete key, the first value and the count of each of its one-hot parts.
    one_hot: dict[str, list[list[int]]] = field(default_factory=dict)
    n_choices: list[int] | None = None  # per action dimension, if actions are discrete
    # None if unknown or wholly unbounded. An unbounded side of one dimension is infinite.
    action_low: list[float] | None = None
    action_high: list[float] | None = None
    transforms: list[str] = field(default_factory=list)  # a policy's; see `Transforms`
    # A policy's too: each `Rotation` that it learns in a continuous form, as plain values.
    rotations: list[dict[str, Any]] = field(default_factory=list)
    tasks: list[str] = field(default_factory=list)  # what each place in its one-hot `task` means

    @property
    def action_dim(self) -> int:
        return math.prod(self.action_shape)

    def select(self, keys: list[str], asked_by: str) -> "Spaces":
        """The same spaces with only these observation keys."""
        for name in keys:
            if name not in self.obs:
                raise UserError(
                    f"{asked_by} names {name!r}, but the observation keys are {list(self.obs)}."
                )
        obs = {name: self.obs[name] for name in keys}
        return replace(self, obs=obs, images=[name for name in keys if name in self.images])

    def check_fits(self, task: "Spaces", what: str, task_name: str) -> None:
        """Refuse data or a policy, named by `what`, that cannot act in the task."""
        if problem := self.mismatch(task):
            raise UserError(
                f"{what} does not fit {task_name}: {problem}. Choose the task it was made for, "
                "or match the keys with env.obs_map: `policytune inspect` drafts a task file."
            )

    def mismatch(self, task: "Spaces") -> str | None:
        """Why these spaces cannot act in the task, if they cannot."""
        for name, shape in self.obs.items():
            if name not in task.obs:
                return f"it has the observation {name!r}, and the task only {list(task.obs)}"
            if shape != task.obs[name]:
                return f"its observation {name!r} has shape {shape}, the task's {task.obs[name]}"
        if (self.n_choices is None) != (task.n_choices is None):
            kind = "continuous" if self.n_choices is None else "discrete"
            return f"its actions are {kind}, and the task's are not"
        if self.action_dim != task.action_dim:
            return f"its actions have size {self.action_dim}, the task's {task.action_dim}"
        if any(a > b for a, b in zip(self.n_choices or [], task.n_choices or [], strict=True)):
            return f"its actions have {self.n_choices} choices, the task's {task.n_choices}"
        return None


def is_image(shape: tuple[int, ...], dtype: object) -> bool:
    return len(shape) == 3 and dtype == "uint8"


def channels_first(shape: Sequence[int]) -> bool:
    return shape[0] <= 4 < shape[2]
