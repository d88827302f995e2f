"""What every vector environment offers: whole chunks, for any subset of its environments."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class View:
    """What the caller wants to see."""

    keys: list[str]
    history: int


class Chunk(NamedTuple):
    """What n environments did with a chunk of A actions each.

    An episode that ends inside the chunk drops the rest. It is never reset unasked, so `obs`
    is then its final observation.
    """

    obs: Arrays  # [n, To, ...], most recent last
    reward: np.ndarray  # [n], summed over the steps taken
    steps: np.ndarray  # [n], really taken
    terminated: np.ndarray  # [n]
    truncated: np.ndarray  # [n]
    success: np.ndarray  # [n], at any step


class VectorEnv(Protocol):
    def reset(self, ids: np.ndarray, seeds: list[int]) -> Arrays:
        """Start episodes in the environments `ids`, which ascend. Returns [n, To, ...]."""

    def step(self, ids: np.ndarray, actions: np.ndarray) -> Chunk:
        """Run raw actions [n, A, Da], clipped to the action space."""

    def close(self) -> None: ...
