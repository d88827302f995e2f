"""A policy's own view of the task: angles as sines, positions and actions as differences."""

import torch
from torch import Tensor

from ..util.errors import UserError
from .expressions import ACTION, Part, Transform, parse_transform
from .spaces import Spaces

_FUNCTIONS = {"sin": torch.sin, "cos": torch.cos}


class Transforms:
    """Applies `spaces.transforms`. A key that none of them reads passes whole, and comes first."""

    def __init__(self, spaces: Spaces) -> None:
        shapes = {name: shape for name, shape in spaces.obs.items() if name not in spaces.images}
        self._features: list[Transform] = []
        self._origins: dict[int, tuple[Part, int]] = {}  # by first action dimension, with its size
        self._action_dim = spaces.action_dim
        self.relative = [False] * spaces.action_dim  # per action dimension
        for text in spaces.transforms:
            transform, asked_by = parse_transform(text), f"The transform {text!r}"
            part, origin = transform.part, transform.origin
            size = part.size({**shapes, ACTION: [spaces.action_dim]}, asked_by)
            if origin and (other := origin.size(shapes, asked_by)) != size:
                raise UserError(f"{asked_by} takes {other} numbers from {size}. Make them match.")
            if part.key != ACTION:
                self._features.append(transform)
                continue
            if spaces.n_choices is not None or any(self.relative[part.span]):
                raise UserError(f"{asked_by} names actions that are discrete, or relative already.")
            assert origin is not None
            self._origins[range(spaces.action_dim)[part.span][0]] = (origin, size)
            self.relative[part.span] = [True] * size
        used = {name for transform in self._features for name in transform.keys}
        whole = [name for name in shapes if name not in used]
        self._features[:0] = [Transform(None, Part(name), None) for name in whole]
        # One for each number that `state` gives.
        self.names = [name for feature in self._features for name in feature.names(shapes)]
        self.n_state = len(self.names)

    def state(self, obs: dict[str, Tensor]) -> Tensor:
        """Raw observations [B, To, ...] -> [B, To, n_state], each step by itself."""
        columns = []
        for function, part, origin in self._features:
            value = _take(obs, part) if origin is None else _take(obs, part) - _take(obs, origin)
            columns.append(value if function is None else _FUNCTIONS[function](value))
        return columns[0] if len(columns) == 1 else torch.cat(columns, 2)

    def origin(self, obs: dict[str, Tensor]) -> Tensor | None:
        """What a chunk is measured from [B, 1, Da], or None if actions are absolute."""
        total = None
        for first, (part, size) in self._origins.items():
            padding = (first, self._action_dim - first - size)
            padded = torch.nn.functional.pad(_take(obs, part)[:, -1:], padding)
            total = padded if total is None else total + padded
        return total


def transforms_for(transforms: list[str], seen: Spaces) -> list[str]:
    """Without those that make features only of keys which this policy does not see."""
    parsed = {text: parse_transform(text) for text in transforms}
    return [
        text
        for text in transforms
        if parsed[text].part.key == ACTION or any(name in seen.obs for name in parsed[text].keys)
    ]


def _take(obs: dict[str, Tensor], part: Part) -> Tensor:
    flat = obs[part.key].flatten(2)
    return flat if part.start is None and part.stop is None else flat[..., part.span]
