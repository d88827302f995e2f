"""How far one policy's score is from another's: a 95% interval and a two-sided p-value.

Each interval is the one that belongs to its test, so it leaves out 0 exactly when p < 0.05.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtr, betainc, betaincinv, stdtr, stdtrit

_TAIL = 0.025
_QUANTILES = (np.arange(2000) + 0.5) / 2000  # a beta variable is integrated over these


class Estimate(NamedTuple):
    """Of new - old."""

    difference: float
    difference_ci: list[float] | None  # None for the return of a single episode
    p_value: float

    @property
    def verdict(self) -> str:
        if self.p_value >= 2 * _TAIL:
            return "no clear difference"
        return "higher" if self.difference > 0 else "lower"


def compare_returns(new: np.ndarray, old: np.ndarray, paired: bool) -> Estimate:
    """The paired t-test of two lists of returns [n], or Welch's if they are not paired."""
    n, gaps = len(new), np.subtract(new, old, dtype=np.float64)
    mean = float(gaps.mean())
    if n == 1:
        return Estimate(mean, None, 1.0)
    variances = np.array([x.var(ddof=1) for x in ([gaps] if paired else [new, old])]) / n
    if not (error := math.sqrt(variances.sum())):
        return Estimate(mean, [mean, mean], float(mean == 0))
    freedom = (n - 1) / np.square(variances / variances.sum()).sum()
    margin = float(stdtrit(freedom, 1 - _TAIL)) * error
    p_value = 2 * float(stdtr(freedom, -abs(mean) / error))
    return Estimate(mean, [mean - margin, mean + margin], p_value)


def compare_successes(new: np.ndarray, old: np.ndarray, paired: bool) -> Estimate:
    """McNemar's exact test of two lists of successes [n], or Fisher's if they are not paired.

    The intervals are melded ones, which combine two Clopper-Pearson intervals and hold with few
    episodes and at 0% or 100%: Fay and Lumbard (2021), and Fay, Proschan and Brittain (2015).
    """
    n = len(new)
    if paired:  # only the episodes on which the two differ are evidence
        a, b = int((new > old).sum()), int((new < old).sum())
        p_value = 2 * float(bdtr(min(a, b), a + b, 0.5))
    else:
        from scipy.stats import fisher_exact  # it takes a second to import

        a, b = int(new.sum()), int(old.sum())
        p_value = float(fisher_exact([[a, n - a], [b, n - b]]).pvalue)
    p_value, lowest = min(1.0, p_value), _lowest_paired if paired else _lowest_unpaired
    clear = p_value < 2 * _TAIL
    interval = [lowest(a, b, n, clear and a > b), -lowest(b, a, n, clear and b > a)]
    return Estimate((a - b) / n, interval, p_value)


def _lowest_paired(won: int, lost: int, n: int, positive: bool) -> float:
    """The lower limit of d (2 w - 1): d is the chance that the two differ, and w of then winning.

    A gain is least where they seldom differ, and a loss greatest where they often do.
    """
    differ = _lower_rates(won + lost, n) if positive else 1 - _lower_rates(n - won - lost, n)
    if not won:  # then w is 0
        return -float(np.quantile(differ, 1 - _TAIL))
    return _lower_limit(lambda gap: _below(won, won + lost, (1 + gap / differ) / 2), positive)


def _lowest_unpaired(new: int, old: int, n: int, positive: bool) -> float:
    """The lower limit of the difference of two rates, from their counts of successes."""
    old_rates = 1 - _lower_rates(n - old, n)
    if not new:
        return -float(np.quantile(old_rates, 1 - _TAIL))
    return _lower_limit(lambda gap: _below(new, n, old_rates + gap), positive)


def _lower_rates(k: int, n: int) -> np.ndarray:
    """Quantiles of Beta(k, n - k + 1), which gives Clopper and Pearson's lower limits of k in n."""
    return betaincinv(k, n - k + 1, _QUANTILES) if k else np.zeros_like(_QUANTILES)


def _below(k: int, n: int, rates: np.ndarray) -> float:
    """The chance that that same beta variable is below a random one of `rates`."""
    return float(betainc(k, n - k + 1, rates.clip(0, 1)).mean())


def _lower_limit(share_below: Callable[[float], Any], positive: bool) -> float:
    """Bisect for the gap with 2.5% below it, on the side of 0 that the test has found."""
    low, high = (0.0, 1.0) if positive else (-1.0, 0.0)
    for _ in range(24):
        middle = (low + high) / 2
        low, high = (middle, high) if share_below(middle) < _TAIL else (low, middle)
    return (low + high) / 2


def describe_difference(estimate: Estimate, name: str) -> str:
    """Such as `+12.0 points [+3.1, +20.6]`. `name` is `success` or `return`."""
    numbers = [estimate.difference, *(estimate.difference_ci or [])]
    scale, unit = (100, " points") if name == "success" else (1, "")
    form = "+.3f" if name == "return" and max(map(abs, numbers)) < 10 else "+,.1f"
    difference, *edges = (format(scale * number, form) for number in numbers)
    return f"{difference}{unit} [{', '.join(edges)}]" if edges else difference + unit


def describe_p(p_value: float) -> str:
    """With enough digits to show which side of 0.05 it is on."""
    if p_value < 1e-4:
        return "p < 0.0001"
    return f"p = {p_value:{'.4g' if 0.049 < p_value < 0.051 else '.2g'}}"
