"""A score: mean return and success rate, each with a 95% interval."""

import math
from typing import Any

import numpy as np

Score = dict[str, Any]


def make_score(returns: np.ndarray, successes: np.ndarray | None) -> Score:
    n, mean = len(returns), float(returns.mean())
    margin = float(mean_margin(returns))
    success = None if successes is None else float(successes.mean())
    return {
        "return": mean,
        "return_ci": [mean - margin, mean + margin],
        "success": success,
        "success_ci": None if success is None else _wilson(success, n),
        "episodes": n,
    }


def mean_margin(samples: np.ndarray) -> np.ndarray:
    """[n, ...] -> [...]: half the width of Student's 95% interval for the mean; 0 if n is 1."""
    from scipy.special import stdtrit  # scipy.stats would add 47 MB and 0.6 s to every job

    if (n := len(samples)) == 1:
        return np.zeros(samples.shape[1:])
    return stdtrit(n - 1, 0.975) * samples.std(0, ddof=1) / math.sqrt(n)


def grouped_interval(samples: np.ndarray, groups: np.ndarray) -> list[float]:
    """The 95% interval of the mean of `samples` [n], where those of one group [n] are alike.

    It uses the cluster-robust standard error, so that repeats of a group do not narrow it.
    """
    mean = float(samples.mean())
    _, members = np.unique(groups, return_inverse=True)
    totals = np.bincount(members, samples - mean)
    if len(totals) > 1:
        margin = float(mean_margin(totals)) * len(totals) / len(samples)
    else:
        margin = float(mean_margin(samples))
    return [mean - margin, mean + margin]


def _wilson(share: float, n: int) -> list[float]:
    """Wilson's 95% interval, which has a width at 0% and 100% too."""
    spread = 1.959964**2 / n
    centre = (share + spread / 2) / (1 + spread)
    margin = math.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
    return [max(0.0, min(share, centre - margin)), min(1.0, max(share, centre + margin))]


def number_format(score: Score, name: str = "return") -> str:
    """More decimals for small returns, such as a share of a target covered."""
    if name == "success":
        return ".0%"
    return ".3f" if max(map(abs, score["return_ci"])) < 10 else ",.1f"


def format_return(total: float) -> str:
    return format(total, ".3f" if abs(total) < 10 else ",.1f")


def describe_score(score: Score) -> str:
    (low, high), form = score["return_ci"], number_format(score)
    text = f"return {score['return']:{form}} [{low:{form}}, {high:{form}}]"
    if score["success"] is not None:
        low, high = score["success_ci"]
        text += f", success {score['success']:.0%} [{low:.0%}, {high:.0%}]"
    return f"{text} (95% intervals, {score['episodes']} episodes)"
