"""A replay buffer of transitions, from which n-step returns are drawn."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..env.arrays import to_device

_NONE = -1


class Replayed(NamedTuple):
    """B transitions, each with up to n steps of what followed."""

    rows: Tensor  # [B]: places in the buffer's columns
    later: Tensor  # [B]: the row to bootstrap from
    reward: Tensor  # [B, ...]: the discounted sum on the way there
    discount: Tensor  # [B]: what the value of `later` counts for; 0 after a termination


class ReplayBuffer:
    """The newest `capacity` rows. Each points to the next row of its episode.

    A row whose outcome is not known is never drawn, but is bootstrapped from: the newest of a
    running episode, the final observation at a time limit, and the one before a crash.
    """

    def __init__(self, capacity: int, device: torch.device) -> None:
        self._capacity, self._device = capacity, device
        self.n_added = 0  # rows are numbered in the order that they came
        self._columns: dict[str, Tensor] = {}
        self._open: dict[int, int] = {}  # the newest row of each running episode, by its stream

    def __len__(self) -> int:
        return min(self.n_added, self._capacity)

    @torch.inference_mode(False)  # an evaluation may feed it, and its rows outlive that
    def add(
        self,
        streams: np.ndarray,
        values: dict[str, Tensor],
        reward: np.ndarray,
        terminated: np.ndarray,
        closed: np.ndarray,
    ) -> None:
        """n rows, each the next of its stream, such as an environment.

        Args:
            streams: [n].
            values: each [n, ...].
            reward: [n], or [n, R] for several kinds that are summed apart.
            terminated: [n]. Nothing is bootstrapped after it.
            closed: [n]. The stream's next row belongs to another episode.
        """
        numbers = self.n_added + np.arange(len(streams))
        self.n_added += len(streams)
        outcome = {"reward": np.array(reward, np.float32), "terminated": terminated}
        outcome["successor"] = np.full(len(streams), _NONE)
        own = {name: to_device(x, self._device) for name, x in outcome.items()}
        places = to_device(numbers % self._capacity, self._device)
        for name, value in (values | own).items():
            if name not in self._columns:
                shape = (self._capacity, *value.shape[1:])
                self._columns[name] = torch.empty(shape, dtype=value.dtype, device=self._device)
            self._columns[name][places] = value.to(self._device)
        earlier = []
        for stream, number, is_last in zip(
            *(x.tolist() for x in (streams, numbers, closed)), strict=True
        ):
            earlier.append(self._open.pop(stream, _NONE))
            if not is_last:
                self._open[stream] = number
        linked = np.array(earlier, np.int64) >= self.n_added - len(self)
        places = to_device(np.array(earlier, np.int64)[linked] % self._capacity, self._device)
        self._columns["successor"][places] = to_device(numbers[linked], self._device)

    def close_streams(self, streams: Iterable[int]) -> None:
        """Their episodes were given up."""
        for stream in streams:
            self._open.pop(stream, None)

    def column(self, name: str) -> Tensor:
        """[rows, ...], in no order."""
        return self._columns[name][: len(self)]

    def drawable(self) -> Tensor:
        """The rows whose outcome is known."""
        if not self.n_added:
            return torch.zeros(0, dtype=torch.long, device=self._device)
        return (self.column("terminated") | (self.column("successor") != _NONE)).nonzero()[:, 0]

    def follow(self, rows: Tensor, n: int, gamma: float) -> Replayed:
        """R = r_0 + gamma r_1 + ... over at most n transitions of an episode, from `rows` [B]."""
        columns, later = self._columns, rows
        reward = torch.zeros_like(columns["reward"][rows])
        discount = torch.ones(len(rows), device=self._device)
        for _ in range(n):
            ends, successor = columns["terminated"][later], columns["successor"][later]
            moves = ends | (successor != _NONE)
            reward += torch.einsum("b,b...->b...", discount * moves, columns["reward"][later])
            discount = torch.where(moves, discount * gamma * ~ends, discount)
            later = torch.where(moves & ~ends, successor % self._capacity, later)
        return Replayed(rows, later, reward, discount)

    def state_dict(self) -> dict[str, Any]:
        """Where it stands. The rows are large, and are saved apart: see `rows`."""
        return {"n_added": self.n_added, "open": dict(self._open)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """After `load_rows`. Rows newer than `state` are dropped, if none was overwritten."""
        if self.n_added < state["n_added"]:
            raise ValueError("its replay buffer is older")
        self._open = dict(state["open"])
        if state["n_added"] < self.n_added <= self._capacity:
            self.n_added = state["n_added"]
            successors = self.column("successor")
            successors[successors >= self.n_added] = _NONE
        elif self.n_added > state["n_added"]:
            self._open.clear()

    def rows(self) -> dict[str, Any]:
        columns = {name: self.column(name).to("cpu", copy=True) for name in self._columns}
        return {"n_added": self.n_added, "columns": columns}

    def load_rows(self, saved: dict[str, Any]) -> None:
        self.n_added = saved["n_added"]
        for name, column in saved["columns"].items():
            whole = column.new_empty(self._capacity, *column.shape[1:], device=self._device)
            whole[: len(column)] = column
            self._columns[name] = whole
