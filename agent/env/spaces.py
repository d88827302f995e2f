"""Gymnasium's spaces, observations and actions, in our terms."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from ...model.spaces import Spaces, is_image
from ...util.errors import UserError
from .arrays import Array, beside, is_tensor, library, to_host
from .observations import checked_image

_ARRAYS = (spaces.Box, spaces.MultiBinary)
_ONE_HOT = (spaces.Discrete, spaces.MultiDiscrete)


class ObservationReader:
    """Turns an observation into a flat dict of arrays.

    A lone array is named "state", or "image" if it is an image. Nested keys are joined by "/".
    """

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.leaves = {}
        for path, leaf in _leaves(space, ()):
            image = is_image(leaf.shape or (), leaf.dtype)
            name = "/".join(map(str, path)) or ("image" if image else "state")
            self.leaves[name] = (path, leaf, np.uint8 if image else np.float32)

    def one_hot(self) -> dict[str, list[list[int]]]:
        return {
            name: np.stack([np.ravel(leaf.start), _counts(leaf)], 1).tolist()
            for name, (_, leaf, _) in self.leaves.items()
            if isinstance(leaf, _ONE_HOT)
        }

    def read(self, observation: Any, name: str) -> np.ndarray:
        """A copy, since a simulator may reuse its buffer."""
        path, leaf, dtype = self.leaves[name]
        for part in path:
            observation = observation[part]
        if dtype is np.uint8:
            return checked_image(observation, name)
        if isinstance(leaf, _ONE_HOT):
            observation = spaces.flatten(leaf, observation)
        return np.array(observation, dtype, ndmin=1)

    def read_batch(self, batch: Any, name: str) -> Array:
        """`read` for N observations: [N, ...]. A tensor stays one."""
        path, leaf, dtype = self.leaves[name]
        for part in path:
            batch = batch[part]
        batch = batch if is_tensor(batch) else np.asarray(batch)
        xp = library(batch)
        if dtype is np.uint8 and batch.dtype != xp.uint8:
            checked_image(to_host(batch), name)
        if isinstance(leaf, _ONE_HOT):
            counts = _counts(leaf)
            choices = np.concatenate([*map(np.arange, counts)]) + np.repeat(leaf.start, counts)
            owners = np.repeat(np.arange(len(counts)), counts)
            batch = batch.reshape(len(batch), -1)[:, beside(owners, batch)] == beside(
                choices, batch
            )
        if xp is np:
            return np.array(batch, dtype, order="C")
        return batch.to(xp.uint8 if dtype is np.uint8 else xp.float32, copy=True)


def _counts(space: Any) -> list[int]:
    return np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()


def _leaves(space: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for name, child in children:
            yield from _leaves(child, (*path, name))
    elif isinstance(space, _ARRAYS + _ONE_HOT):
        yield path, space
    else:
        raise UserError(
            f"The observation space {space} is not supported. "
            "Use env.wrappers to turn it into a Box, or a Dict of them."
        )


def describe(reader: ObservationReader, action_space: Any) -> Spaces:
    shapes = {
        name: [spaces.flatdim(leaf)] if isinstance(leaf, _ONE_HOT) else [*(leaf.shape or [1])]
        for name, (_, leaf, _) in reader.leaves.items()
    }
    images = [name for name, (_, _, dtype) in reader.leaves.items() if dtype is np.uint8]
    actions: dict[str, Any] = {}
    if isinstance(action_space, _ONE_HOT):
        actions["n_choices"] = _counts(action_space)
        if np.any(action_space.start):
            raise UserError(
                f"The action space {action_space} does not start at 0. "
                "Use env.wrappers to shift it."
            )
    elif not isinstance(action_space, spaces.Box):
        raise UserError(
            f"The action space {action_space} is not supported. "
            "Use env.wrappers to turn it into a Box, Discrete or MultiDiscrete."
        )
    else:
        bounds = np.array([action_space.low.ravel(), action_space.high.ravel()], np.float64)
        unbounded = np.abs(bounds) > 1e30  # the largest float often stands for infinity
        bounds[unbounded] *= np.inf
        if not unbounded.all():
            actions["action_low"], actions["action_high"] = bounds.tolist()
    return Spaces(shapes, list(action_space.shape or ()), images, reader.one_hot(), **actions)


def to_simulator(chunks: np.ndarray, space: Any) -> np.ndarray:
    """[n, A, Da] -> [n, A, *space.shape], inside the space's bounds and of its type."""
    chunks = chunks.reshape(*chunks.shape[:2], *space.shape)
    if isinstance(space, spaces.Box):
        chunks = chunks if space.dtype.kind == "f" else np.rint(chunks)
        chunks = np.minimum(np.maximum(chunks, space.low), space.high)
    return chunks.astype(space.dtype, copy=False)
