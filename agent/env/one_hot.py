"""Discrete observations as a policy takes them, for callers that have no gymnasium space."""

import numpy as np


def one_hot(choices: np.ndarray, parts: list[list[int]]) -> np.ndarray | None:
    """[..., len(parts)] -> [..., their counts added up], or None if these are not such choices.

    `parts` is an entry of `Spaces.one_hot`.
    """
    if choices.shape[-1:] != (len(parts),):
        return None
    hot = [choices[..., i, None] == first + np.arange(n) for i, (first, n) in enumerate(parts)]
    if not all(part.any(-1).all() for part in hot):
        return None
    return np.concatenate(hot, -1, dtype=np.float32)
