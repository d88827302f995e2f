"""The simulator interface: batched resets and steps, for any subset of the environments.

Shapes: n environments in a call, To observations of history, A actions in a chunk, Da the
action size. Arrays are NumPy's, in the task's units. Only under `View.on_device` may observations
and actions be a GPU's tensors.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from .arrays import Array, library

Arrays = dict[str, Array]
# For each of n episodes, what its `reset(options=)` is given.
Options = Sequence[dict[str, Any] | None] | None

# The `info` entry in which a task may state the episode's return so far, apart from its reward.
REPORTED_RETURN = "reported_return"
# Restarts of a simulator, with no episode finished in between, that end a run.
MOST_FAILURES = 5


@dataclass(frozen=True)
class View:
    """Which observation keys to return, and how many steps of history (To)."""

    keys: list[str]
    history: int
    on_device: bool = False  # leave a GPU simulator's observations there, and take actions there


class Chunk(NamedTuple):
    """The result of running a chunk of A actions in each of n environments.

    An episode that ends inside the chunk skips its remaining actions. It is never reset unasked,
    so `obs` is then its final observation.

    Attributes:
        obs: each key of the `View` as [n, To, ...], most recent last; float32, or uint8 images.
        reward: [n] floats, summed over the steps taken, with no discount. Learners train on it.
        steps: [n] integers, the simulator steps taken.
        terminated: [n] flags: the episode reached a terminal state, whose value is zero.
        truncated: [n] flags: a time limit ended the episode. It may be terminated as well.
        success: [n] flags: `env.success_key` was true at any of those steps.
        score: [n] floats, the gain in the return that evaluation reports. It equals `reward`
            unless the task's `info` has a `REPORTED_RETURN`.
        dropped: [n] flags: the simulator crashed or hung and was restarted, which lost the
            episode. None stands for all false.
        stuck: [n] flags: the episode gave NaN in a simulator that cannot reset one environment.
            Ignore these rows and keep stepping them: the episode's last chunk is `invalid`.
            None stands for all false.
    """

    obs: Arrays
    reward: np.ndarray
    steps: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    success: np.ndarray
    score: np.ndarray
    dropped: np.ndarray | None = None
    stuck: np.ndarray | None = None

    @classmethod
    def empty(cls, obs: Arrays) -> Self:
        """A chunk of no steps, to `add` to. It holds `obs` [n, To, ...] itself, not a copy."""
        n = len(next(iter(obs.values())))
        reward, score = np.zeros((2, n))
        terminated, truncated, success, dropped = np.zeros((4, n), bool)
        return cls(obs, reward, np.zeros(n, int), terminated, truncated, success, score, dropped)

    def add(self, rows: np.ndarray, part: "Chunk") -> None:
        """Extend `rows`, in place, by the steps of `part`, which has one row for each."""
        for name, array in self.obs.items():
            array[rows] = part.obs[name]
        for total, addition in zip(self[1:], part[1:], strict=True):
            if total is not None and addition is not None:
                total[rows] += addition  # on flags, this is "or"

    def invalid(self) -> np.ndarray:
        """[n]: episodes that were dropped, or gave NaN. Ignore their rows, and reset them."""
        invalid = ~(np.isfinite(self.reward) & np.isfinite(self.score)) | spoiled_rows(self.obs)
        return invalid if self.dropped is None else invalid | self.dropped


def finite_rows(obs: Arrays) -> Array:
    """[n]: whether each environment's observation is free of NaN and infinity."""
    first = next(iter(obs.values()))
    xp = library(first)
    finite = np.ones(len(first), bool) if xp is np else first.new_ones(len(first), dtype=xp.bool)
    for array in obs.values():
        if array.itemsize > 1:  # and not an image
            each = xp.isfinite(array)
            if xp is not np or not each.all():  # the quicker look, where it costs no wait
                finite &= each.reshape(len(finite), -1).all(1)
    return finite


def spoiled_rows(obs: Arrays) -> np.ndarray:
    """[n], on the host: those with NaN or infinity. What is given on a GPU never has any."""
    first = next(iter(obs.values()))
    return ~finite_rows(obs) if isinstance(first, np.ndarray) else np.zeros(len(first), bool)


class VectorEnv(Protocol):
    """A fixed number of environments, numbered from 0. `make_vector_env` chooses the class.

    Reset an environment before its first step, and after each chunk in which it is terminated,
    truncated or invalid. One that a step leaves out waits, unless the class sets `lockstep = True`:
    then it runs on, and its episode cannot be continued. The caller may keep or change the
    observations that it is given.
    """

    def reset(self, ids: np.ndarray, seeds: list[int], options: Options = None) -> Arrays:
        """Start a new episode in each of `ids`, abandoning any that is under way.

        Args:
            ids: [n] environment numbers, ascending.
            seeds: one for each. If the class sets `seeded = False`, the first seeds the whole
                simulator, which abandons every episode. Give none to reset only `ids`.
            options: one for each, or None.

        Returns:
            Each key of the `View` as [n, To, ...]. The first observation fills the history.
        """

    def step(self, ids: np.ndarray, actions: Array) -> Chunk:
        """Run a chunk of actions in each of `ids`.

        Args:
            ids: [n] environment numbers, ascending.
            actions: [n, A, Da] in the task's units. They are reshaped, cast and clipped to the
                action space here. A may differ from call to call.

        Returns:
            One row for each of `ids`, in their order.

        Raises:
            RunError: the simulator keeps failing, or hung and cannot be restarted.
        """

    def close(self) -> None:
        """Release the simulators, and any threads or processes."""
