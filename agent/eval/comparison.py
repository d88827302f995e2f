"""Comparing two policies on the same episodes, so that an episode's own luck cancels out.

Where a seed does not fix an episode, they are compared as two independent samples.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .score import Score


class Results(NamedTuple):
    """One policy's score on a list of n episodes, and what each of them gave."""

    score: Score
    returns: np.ndarray  # [n]
    successes: np.ndarray | None = None  # [n]; None where the task has no success signal
    kl: np.ndarray | None = None  # [n]: to the reference, for a method that penalises it
    paired: bool = True  # another policy's results on this list are of the very same episodes

    def pack(self) -> dict[str, Any]:
        """Plain values, for a checkpoint."""
        columns = zip(self._fields[1:-1], self[1:-1], strict=True)
        plain = {"score": self.score, "paired": self.paired}
        return plain | {name: x.tolist() for name, x in columns if x is not None}

    @classmethod
    def unpack(cls, packed: dict[str, Any]) -> "Results":
        columns = {name: np.array(x) for name, x in packed.items() if isinstance(x, list)}
        return cls(packed["score"], paired=packed.get("paired", True), **columns)


class Difference(NamedTuple):
    """The mean of new - old, with one-sided p-values."""

    mean: float
    error: float  # the standard error of the mean
    p_higher: float  # the chance of so high a mean, were the two policies equal
    p_lower: float

    @property
    def z(self) -> float:
        """The mean, in standard errors."""
        if self.error:
            return self.mean / self.error
        return math.copysign(math.inf, self.mean) if self.mean else 0.0


def return_difference(new: np.ndarray, old: np.ndarray) -> Difference:
    """The paired t-test of two lists of returns [n]."""
    from scipy.special import stdtr  # scipy.stats takes a second to import

    difference = _mean_difference(new, old)
    if len(new) < 2 or not difference.mean:
        return difference
    p_lower, p_higher = stdtr(len(new) - 1, [difference.z, -difference.z]).tolist()
    return difference._replace(p_higher=p_higher, p_lower=p_lower)


def success_difference(new: np.ndarray, old: np.ndarray) -> Difference:
    """McNemar's exact test of two lists of successes [n]: only episodes that differ count."""
    from scipy.special import bdtr

    won, lost = int((new > old).sum()), int((new < old).sum())
    p_higher, p_lower = bdtr([lost, won], won + lost, 0.5).tolist()
    return _mean_difference(new, old)._replace(p_higher=p_higher, p_lower=p_lower)


def unpaired_return_difference(new: np.ndarray, old: np.ndarray) -> Difference:
    """Welch's t-test of two lists of returns [n]."""
    from scipy.special import stdtr

    difference = _difference_of_means(new, old)
    if len(new) < 2 or not difference.mean:
        return difference
    variances = np.array([new.var(), old.var()])
    freedom = (len(new) - 1) * (
        variances.sum() ** 2 / (variances**2).sum() if variances.any() else 1
    )
    p_lower, p_higher = stdtr(freedom, [difference.z, -difference.z]).tolist()
    return difference._replace(p_higher=p_higher, p_lower=p_lower)


def unpaired_success_difference(new: np.ndarray, old: np.ndarray) -> Difference:
    """Fisher's exact test of two lists of successes [n]."""
    from scipy.stats import hypergeom

    won, chance = new.sum(), (len(new) + len(old), new.sum() + old.sum(), len(new))
    p_higher, p_lower = float(hypergeom.sf(won - 1, *chance)), float(hypergeom.cdf(won, *chance))
    return _difference_of_means(new, old)._replace(p_higher=p_higher, p_lower=p_lower)


def _difference_of_means(new: np.ndarray, old: np.ndarray) -> Difference:
    n = len(new)
    error = math.sqrt((new.var(ddof=1) + old.var(ddof=1)) / n) if n > 1 else math.inf
    return Difference(float(new.mean() - old.mean()), error, 1.0, 1.0)


def _mean_difference(new: np.ndarray, old: np.ndarray) -> Difference:
    gaps = np.subtract(new, old, dtype=np.float64)
    error = gaps.std(ddof=1) / math.sqrt(len(gaps)) if len(gaps) > 1 else math.inf
    return Difference(float(gaps.mean()), float(error), 1.0, 1.0)


class Comparison(NamedTuple):
    returns: Difference
    success: Difference  # all zero where the task has no success signal
    episodes: int


def compare(new: list[Results], old: list[Results]) -> Comparison:
    """`new[i]` and `old[i]` are of the same list. All of the lists' episodes are pooled."""

    def pooled(parts: list[Results]) -> tuple[np.ndarray, np.ndarray]:
        successes = [
            np.zeros(len(x.returns)) if x.successes is None else x.successes for x in parts
        ]
        return np.concatenate([x.returns for x in parts]), np.concatenate(successes)

    (new_returns, new_successes), (old_returns, old_successes) = pooled(new), pooled(old)
    paired = all(results.paired for results in (*new, *old))
    return Comparison(
        (return_difference if paired else unpaired_return_difference)(new_returns, old_returns),
        (success_difference if paired else unpaired_success_difference)(
            new_successes, old_successes
        ),
        len(new_returns),
    )
