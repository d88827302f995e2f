"""Demonstrations in raw units, whatever file they came from."""

from dataclasses import dataclass

import numpy as np

from ...model.spaces import Spaces, is_image
from ...util.errors import UserError

# Datasets are held in memory, so a file that declares more is refused before it is read.
MAX_BYTES = 8 * 2**30


@dataclass
class Episodes:
    """N steps, one episode after another."""

    obs: dict[str, np.ndarray]  # [N, ...]: what was seen before each action
    actions: np.ndarray  # [N, Da]; integers if discrete
    lengths: np.ndarray  # [episodes]
    rewards: np.ndarray | None = None  # [N]

    @property
    def mean_return(self) -> float | None:
        if self.rewards is None:
            return None
        return float(self.rewards.sum(dtype=np.float64)) / len(self.lengths)

    def spaces(self, discrete: bool) -> Spaces:
        """What the data alone says. Whole-number actions may be choices or quantities."""
        choices = discrete and self.actions.dtype.kind == "i" and self.actions.min() >= 0
        return Spaces(
            {name: list(array.shape[1:]) for name, array in self.obs.items()},
            [] if choices and self.actions.shape[1] == 1 else [self.actions.shape[1]],
            [name for name, array in self.obs.items() if array.dtype == np.uint8],
            n_choices=(self.actions.max(0) + 1).tolist() if choices else None,
        )


def check_size(n_bytes: int, source: object) -> None:
    if n_bytes > MAX_BYTES:
        raise UserError(
            f"{source} declares {n_bytes / 2**30:,.0f} GiB of arrays, above the limit of "
            f"{MAX_BYTES // 2**30} GiB. Use fewer episodes or smaller pictures."
        )


def checked(raw: Episodes, source: object) -> Episodes:
    """A reader's arrays in our types and shapes, or a refusal that says what is wrong."""
    lengths = _numbers(raw.lengths, "the episode lengths", source).ravel()
    if not np.isfinite(lengths).all() or (lengths < 0).any() or (lengths % 1).any():
        raise UserError(f"{source}: episode lengths must be whole numbers, and not negative.")
    lengths = lengths[lengths > 0].astype(np.int64)
    if not len(lengths):
        raise UserError(f"{source} holds no episodes. Record some, or choose another file.")

    def column(array: np.ndarray, name: str, dtype: type) -> np.ndarray:
        array = _numbers(array, name, source)
        if len(array) != lengths.sum() or not array.size:
            raise UserError(
                f"{source}: {name} has shape {list(array.shape)}, but the episodes add up to "
                f"{lengths.sum()} steps. Give each step one row."
            )
        with np.errstate(over="ignore"):
            array = array.astype(dtype, copy=False)
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            row = np.argwhere(~np.isfinite(array))[0, 0]
            episode = lengths.cumsum().searchsorted(row, "right")
            raise UserError(
                f"{source}: {name} holds NaN or infinity, first at step "
                f"{row - lengths[:episode].sum()} of episode {episode} (counting from 0). "
                "Repair or drop that episode."
            )
        return array[:, None] if array.ndim == 1 else array

    obs = {
        name: column(
            array,
            f"the observation {name!r}",
            np.uint8 if is_image(array.shape[1:], array.dtype) else np.float32,
        )
        for name, array in raw.obs.items()
    }
    actions = column(
        raw.actions, "actions", np.float32 if raw.actions.dtype.kind == "f" else np.int64
    )
    rewards = None if raw.rewards is None else column(raw.rewards, "rewards", np.float32)[:, 0]
    return Episodes(obs, actions.reshape(len(actions), -1), lengths, rewards)


def _numbers(array: np.ndarray, name: str, source: object) -> np.ndarray:
    if array.dtype.kind not in "biuf":
        raise UserError(f"{source}: {name} must be numbers, not {array.dtype}.")
    return np.atleast_1d(array)
