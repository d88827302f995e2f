"""One way to call a gymnasium vector environment, whether it holds arrays or tensors."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from .arrays import Array, is_tensor, map_leaves, to_device, to_host

_FINAL_KEYS = ("final_obs", "final_observation")
MASK_OPTIONS = ("reset_mask", "env_idx")  # gymnasium's and ManiSkill's


class Batched:
    """N copies that step together. What it returns is the simulator's own, and may be reused."""

    def __init__(self, envs: Any) -> None:
        self.envs, self.n = envs, envs.num_envs
        self.observation_space = envs.single_observation_space
        self.action_space = space = envs.single_action_space
        self._stated_mode = envs.metadata.get("autoreset_mode")
        self.mode = AutoresetMode(self._stated_mode or AutoresetMode.NEXT_STEP)
        self.seeds_each = isinstance(envs.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        # The option of `reset` that names single copies, if the simulator is known to have one.
        known = self.seeds_each or self.mode is AutoresetMode.DISABLED
        self.mask_option = MASK_OPTIONS[0] if known else None
        # Whether a copy that has ended must be reset before the next step.
        relaxed = envs.metadata.get("steps_past_end", False)
        self.stops_at_end = self.mode is AutoresetMode.DISABLED and not relaxed
        self.limit: int | None = getattr(envs.unwrapped, "max_episode_steps", None)
        self.device: Any = None  # of its tensors, if a reset has given any
        self._bounds = [_plainest(space.low), _plainest(space.high)] if type(space) is Box else []
        self._tensor_bounds: list[Any] = []

    def reset(self, seed: Any = None, mask: np.ndarray | None = None, options: Any = None) -> Any:
        """Reset the copies of `mask` [N], or all. Returns every copy's observation."""
        with ordinary_tensors():
            if mask is not None and not mask.all():
                named = mask.copy() if self.mask_option == "reset_mask" else mask.nonzero()[0]
                named = named if self.device is None else to_device(named, self.device)
                options = {**(options or {}), self.mask_option: named}
            leaf = batch = self.envs.reset(seed=seed, options=options)[0]
        while isinstance(leaf, Mapping | tuple):
            leaf = next(iter(leaf.values() if isinstance(leaf, Mapping) else leaf))
        self.device = leaf.device if is_tensor(leaf) else None
        return batch

    def fit(self, chunks: Array) -> Array:
        """[n, A, Da] -> a new [n, A, *space.shape], inside the space's bounds and of its type."""
        space = self.action_space
        chunks = chunks.reshape(*chunks.shape[:2], *space.shape)
        if self._bounds and space.dtype.kind != "f":
            chunks = chunks.round()
        if not is_tensor(chunks):
            chunks = chunks.astype(np.result_type(chunks, space.dtype), copy=False)
            return (chunks.clip(*self._bounds) if self._bounds else chunks).astype(space.dtype)
        if self._bounds and not self._tensor_bounds:
            with ordinary_tensors():
                limits = (np.float32(bound) for bound in (space.low, space.high))
                self._tensor_bounds = [to_device(np.array(x), chunks.device) for x in limits]
        chunks = chunks.clip(*self._tensor_bounds) if self._bounds else chunks
        return chunks.to(getattr(sys.modules["torch"], space.dtype.name), copy=True)

    def step(self, action: Array) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """`action` [N, ...] has been through `fit`. The simulator gets a copy of it."""
        if self.device is None:
            outcome = self.envs.step(action.copy())
        else:
            with ordinary_tensors():
                own = action.clone() if is_tensor(action) else action.copy()
                outcome = self.envs.step(to_device(own, self.device))
        if self._stated_mode is None and final_obs(outcome[4]) is not None:
            self.mode = AutoresetMode.SAME_STEP
        return outcome

    def step_on_host(self, action: np.ndarray) -> tuple[Any, ...]:
        """One `action` for all copies. A copy other than the first that must be reset, is."""
        outcome = map_leaves(
            to_host, tuple(self.step(self.fit(action[None, None])[[0] * self.n, 0]))
        )
        if self.stops_at_end and (others := np.logical_or(*outcome[2:4]))[1:].any():
            outcome, others[0] = map_leaves(_copied, outcome), False
            self.reset(mask=others)
        return outcome

    def close(self) -> None:
        self.envs.close()


def final_obs(infos: dict[str, Any]) -> Any:
    return next((infos[key] for key in _FINAL_KEYS if infos.get(key) is not None), None)


def entries(infos: dict[str, Any], key: str, ended: Array) -> list[tuple[Array, Any, Any]]:
    """Each entry for `key`: a mask [N] of the copies it is for, gymnasium's own mask, and values.

    Where a copy was reset at once, `infos` is the next episode's, and `final_info` has the last.
    """
    final = infos.get("final_info")
    final = final if isinstance(final, Mapping) and key in final else {}
    sources = [(infos, ~ended), (final, ended)] if final else [(infos, ended | ~ended)]
    return [(rows, each.get(f"_{key}"), each[key]) for each, rows in sources if key in each]


@contextmanager
def ordinary_tensors() -> Iterator[None]:
    """A tensor that a simulator made in inference mode could not be changed outside it."""
    if (torch := sys.modules.get("torch")) is None:
        yield
        return
    with torch.inference_mode(False), torch.no_grad():
        yield


def _plainest(bound: np.ndarray) -> Any:
    """One number if all are the same, which clips many times quicker."""
    return bound.flat[0] if (bound == bound.flat[0]).all() else bound


def _copied(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value
