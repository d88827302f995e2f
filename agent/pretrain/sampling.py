"""The rows of an epoch, where several datasets have weights."""

import numpy as np
import torch
from torch import Tensor


def keep_shares(
    weights: np.ndarray, datasets: np.ndarray, lengths: np.ndarray, trained: np.ndarray
) -> np.ndarray:
    """Step weights under which each dataset has the share that it had before steps were left out.

    Args:
        weights: [episodes], of each of an episode's steps.
        datasets: [episodes], the number of the dataset that each is from.
        lengths: [episodes], in steps.
        trained: [episodes], the steps that are left to train on.
    """
    before, after = (np.bincount(datasets, weights * steps) for steps in (lengths, trained))
    return np.asarray(weights * (before / np.where(after > 0, after, 1))[datasets])


class WeightedRows:
    def __init__(self, rows: Tensor, weights: Tensor) -> None:
        """Both are [N]. The weights stay on the CPU, since they need float64, which mps lacks."""
        self._rows, self._totals = rows, weights.cpu().double().cumsum(0)

    def draw(self, generator: torch.Generator) -> Tensor:
        """N rows, with replacement. torch.multinomial would stop at 2**24."""
        totals = self._totals
        if generator.device.type != "cpu":
            seed = torch.randint(2**31, (), generator=generator, device=generator.device)
            generator = torch.Generator().manual_seed(int(seed))
        draws = torch.rand(len(totals), generator=generator, dtype=totals.dtype)
        return self._rows[torch.searchsorted(totals[:-1], draws * totals[-1], right=True)]
