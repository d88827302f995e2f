"""A trained policy as a robot uses it: arrays in raw units, in and out."""

from collections import deque
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...model.spaces import Spaces
from ...util.device import choose_device
from ...util.errors import UserError
from ..env.observations import checked_image, one_hot
from .policy_file import StoredPolicy, read_actor


def load_policy(path: str | Path, device: str = "cpu", seed: int = 0) -> "LoadedPolicy":
    """Load a checkpoint file or a run folder.

    `device` is `cpu`, `cuda`, `cuda:N`, or `auto` for a GPU if there is one. `seed` seeds the
    policy's sampling.
    """
    return LoadedPolicy(read_actor(path).to(choose_device(str(device))), seed)


class LoadedPolicy:
    def __init__(self, policy: StoredPolicy, seed: int) -> None:
        self._policy, self._spaces = policy, policy.spaces
        self._generator = torch.Generator().manual_seed(seed)
        self._history: deque[dict[str, np.ndarray]] = deque(maxlen=policy.cond_steps)
        self._pending: deque[np.ndarray] = deque()

    @cached_property
    def _uses_noise(self) -> bool:
        return uses_noise(self._policy)

    def reset(self) -> None:
        """Start an episode: forget the history and the rest of the chunk."""
        self._history.clear()
        self._pending.clear()

    def act(self, observation: Any) -> Any:
        """The next action for one observation. Call it on every step."""
        try:
            self._history.append(self._arrays(observation, ()))
        except (UserError, ValueError, TypeError):
            _refuse_gymnasium_result(observation)
            raise
        while len(self._history) < self._policy.cond_steps:
            self._history.append(self._history[-1])
        if not self._pending:
            stacked = {
                name: np.stack([step[name] for step in self._history])[None]
                for name in self._spaces.obs
            }
            self._pending.extend(self._plan(stacked, None)[0, : self._policy.act_steps])
        return self._pending.popleft().reshape(self._spaces.action_shape)[()]

    def plan(self, observations: Any, noise: Any = None) -> np.ndarray:
        """Chunks [B, Ta, Da] for observations [B, To, Do], most recent last.

        `noise` is the starting noise [B, Ta, Da], or that and each step's [B, S+1, Ta, Da].
        A mixture takes the noise that its exported graph does.
        """
        arrays = self._arrays(observations, ("B", self._policy.cond_steps))
        if len(set((rows := {name: len(x) for name, x in arrays.items()}).values())) > 1:
            raise UserError(f"Every observation key needs the same batch size, but got {rows}.")
        return self._plan(arrays, noise)

    @torch.inference_mode()
    def _plan(self, arrays: dict[str, np.ndarray], noise: Any) -> np.ndarray:
        policy = self._policy
        obs = {name: torch.from_numpy(array).to(policy.device) for name, array in arrays.items()}
        rows = len(next(iter(obs.values())))
        full_noise = self._noise(rows, noise).to(policy.device)
        chunks = policy.plan(obs, full_noise).cpu().numpy()
        if self._spaces.action_low is not None:
            np.clip(chunks, self._spaces.action_low, self._spaces.action_high, out=chunks)
        return chunks

    def _noise(self, rows: int, given: Any) -> torch.Tensor:
        policy = self._policy
        noise = policy.draw_noise(rows, self._generator)
        if given is None:
            return noise
        if not self._uses_noise:
            raise UserError(f"A {policy.settings.kind} policy has no starting noise. Pass None.")
        given = torch.from_numpy(np.array(given, np.float32))
        if given.shape == noise.shape:
            return given
        shapes = [noise[:, 0].shape, noise.shape] if policy.settings.denoises else [noise.shape]
        if given.shape not in shapes:
            wanted = " or ".join(str(list(shape)) for shape in shapes)
            raise UserError(f"noise must have shape {wanted}, but has {list(given.shape)}.")
        noise[:, 0] = given
        return noise

    def _arrays(self, observation: Any, leading: tuple[Any, ...]) -> dict[str, np.ndarray]:
        """Checked copies, since a driver may reuse its buffer for the next observation.

        `leading` is the sizes that come before a step's own, with "B" for any.
        """
        arrays = {}
        for name, shape in self._spaces.obs.items():
            value = np.asarray(self._lookup(observation, name))
            if name in self._spaces.images:
                value = checked_image(value, name)
            if value.ndim == len(leading) and (shape == [1] or name in self._spaces.one_hot):
                value = value[..., None]
            if parts := self._spaces.one_hot.get(name):
                value = _checked_one_hot(value, parts, name)
            wanted = [*leading, *shape]
            if len(wanted) != value.ndim or any(
                size not in ("B", has) for size, has in zip(wanted, value.shape, strict=True)
            ):
                raise UserError(
                    f"The observation {name!r} must have shape {wanted}, "
                    f"but has {list(value.shape)}."
                )
            with np.errstate(over="ignore"):  # what float32 cannot hold becomes infinity
                arrays[name] = value.astype(np.uint8 if name in self._spaces.images else np.float32)
            if not np.isfinite(arrays[name]).all():
                raise UserError(f"The observation {name!r} holds NaN or infinity.")
        return arrays

    def _lookup(self, observation: Any, name: str) -> Any:
        bare = not isinstance(observation, Mapping) and len(self._spaces.obs) == 1
        # A Tuple space's items are keyed "0", "1" and so on; any other tuple is an array.
        if bare and not (isinstance(observation, tuple) and name.partition("/")[0].isdigit()):
            return observation
        if isinstance(observation, Mapping) and name in observation:
            return observation[name]
        for part in name.split("/"):
            if isinstance(observation, tuple):
                observation = {str(i): item for i, item in enumerate(observation)}
            if not isinstance(observation, Mapping) or part not in observation:
                raise UserError(
                    f"The observation lacks {name!r}. Pass a dict of {list(self._spaces.obs)}."
                )
            observation = observation[part]
        return observation


@torch.no_grad()
def uses_noise(policy: StoredPolicy) -> bool:
    """Whether evaluation sampling reads its noise. A user's policy shows it by failing without."""
    if policy.settings.denoises:
        return True
    obs = blank_observations(policy.spaces, 1, policy.cond_steps, policy.device)
    nothing: Any = None
    try:
        policy.plan(obs, nothing)
    except (TypeError, AttributeError):
        return True
    return False


def blank_observations(
    spaces: Spaces, rows: int, history: int, device: torch.device | None = None
) -> dict[str, torch.Tensor]:
    """Zeros [rows, history, ...] for each key, for a trial call."""
    return {
        name: torch.zeros(
            (rows, history, *shape),
            dtype=torch.uint8 if name in spaces.images else torch.float32,
            device=device,
        )
        for name, shape in spaces.obs.items()
    }


def _refuse_gymnasium_result(given: Any) -> None:
    """What `reset` and `step` return is a tuple that ends in the info dict."""
    calls = {
        2: ("reset()", "observation, info"),
        5: ("step(action)", "observation, reward, terminated, truncated, info"),
    }
    if isinstance(given, tuple) and len(given) in calls and isinstance(given[-1], Mapping):
        call, names = calls[len(given)]
        raise UserError(
            f"act() takes the observation alone, but got all that env.{call} returns. "
            f"Write `{names} = env.{call}`, then `policy.act(observation)`."
        ) from None


def _checked_one_hot(value: np.ndarray, parts: list[list[int]], name: str) -> np.ndarray:
    if (hot := one_hot(value, parts)) is None:
        ranges = ", ".join(f"{first} to {first + n - 1}" for first, n in parts)
        raise UserError(f"The observation {name!r} must be whole numbers from {ranges}.")
    return hot
