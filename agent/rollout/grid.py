"""Where each chunk goes in a rollout of T steps in each of E environments."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..env.arrays import to_device


class Grid:
    """Environment e's chunk t has the place t * E + e.

    If environments are `staggered`, a spare step T takes the chunks that are not recorded: those
    beyond an environment's first T, and any that began in the last rollout.
    """

    def __init__(self, n_steps: int, n_envs: int, staggered: bool) -> None:
        self._shape, self._staggered = (n_steps, n_envs), staggered
        self.size = n_steps * n_envs
        self.n_places = self.size + staggered * n_envs
        self._begun, self._n_finished = np.zeros(n_envs, np.int64), 0
        self._places = self.size + np.arange(n_envs)  # of the chunks under way

    @property
    def is_full(self) -> bool:
        return self._n_finished == self.size

    def begin(self, ids: np.ndarray, device: torch.device) -> slice | Tensor:
        """The places of the chunks that `ids` have just planned."""
        n_steps, n_envs = self._shape
        if not self._staggered:
            return slice(self._n_finished, self._n_finished + n_envs)
        begun = self._begun[ids]
        self._begun[ids] = begun + 1
        self._places[ids] = places = np.minimum(begun, n_steps) * n_envs + ids
        return to_device(places, device)

    def finish(self, ids: np.ndarray) -> tuple[Any, Any]:
        """`ids` and the places of their finished chunks, as slices where that will do."""
        if not self._staggered:
            self._n_finished += len(ids)
            return slice(None), slice(self._n_finished - len(ids), self._n_finished)
        places = self._places[ids]
        self._n_finished += int(np.count_nonzero(places < self.size))
        return ids, places

    def finals(
        self, ids: np.ndarray, ended: np.ndarray, lost: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which of those chunks have an outcome that no later one shows, and their places."""
        places = self._places[ids] if self._staggered else self._n_finished - len(ids) + ids
        last = places >= self.size - self._shape[1]
        final = ((ended | last) & ~lost & (places < self.size)).nonzero()[0]
        return final, places[final]

    def overran(self) -> np.ndarray | None:
        """[E]: the environments that began a chunk that was not recorded."""
        return self._begun > self._shape[0] if self._staggered else None

    def shaped(self, column: np.ndarray) -> np.ndarray:
        """[places] -> [T, E]"""
        return column[: self.size].reshape(self._shape)


class Storage:
    """Columns, allocated once on the first step's device so that none is copied."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._columns: dict[str, Tensor] = {}

    def put(self, places: slice | Tensor, values: dict[str, Tensor]) -> None:
        for name, value in values.items():
            if name not in self._columns:
                self._columns[name] = value.new_empty(self._grid.n_places, *value.shape[1:])
            if isinstance(places, slice):
                self._columns[name][places] = value
            else:
                self._columns[name].index_copy_(0, places, value)

    def rows(self) -> dict[str, Tensor]:
        """[T * E, ...]"""
        return {name: column[: self._grid.size] for name, column in self._columns.items()}
