"""Choosing the exploration noise: the largest that leaves the base policy most of its score."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

from ...model.policy.base import Policy
from ...util.console import say, warn
from ..eval.score import Score, number_format

LEVELS = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2)
_SHARE_KEPT = 0.6
# With fewer successes than this, their count is mostly luck, and the return is the better guide.
_FEWEST_SUCCESSES = 8


class Calibration(NamedTuple):
    chosen: float
    scores: dict[float, Score]  # of the levels that were tried


def exploring(policy: Policy) -> Policy:
    """The same weights, acting as they do in training."""
    twin: Any = copy.copy(policy)
    twin.act = lambda obs, noise: policy.explore(obs, noise).action
    return twin


def calibrate(policy: Policy, base: Score, score: Callable[[Policy], Score]) -> Score:
    """Set the policy's noise, say why, and return its score with that noise.

    `score` plays the episodes that gave `base`.
    """

    def score_at(level: float) -> Score:
        policy.set_noise(level)
        policy.reset_noise()
        return score(exploring(policy))

    chosen, scores = search(policy.settings.noise_levels(LEVELS), base, score_at)
    policy.set_noise(chosen)
    policy.reset_noise()
    name = _measure(base)
    form = number_format(base, name)
    tried = ", ".join(f"{scores[level][name]:{form}} at {level:g}" for level in sorted(scores))
    say(
        f"auto: policy.noise_std={chosen:g}, the most that leaves the base most of its {name}: on "
        f"the selection episodes, {base[name]:{form}} without noise, {tried}."
    )
    if not keeps_most(base, scores[chosen]):
        warn(
            f"Even the least noise, {chosen:g}, costs the policy much of its {name}, so it may "
            "learn slowly. Pretrain it on more varied demonstrations, or set a lower "
            "policy.noise_std."
        )
    return scores[chosen]


def search(levels: list[float], base: Score, score_at: Callable[[float], Score]) -> Calibration:
    """Bisect the rising `levels`, since more noise rarely helps. The lowest is the last resort."""
    scores, low, high = {}, 0, len(levels)
    while low < high:
        middle = (low + high) // 2
        scores[levels[middle]] = score_at(levels[middle])
        if keeps_most(base, scores[levels[middle]]):
            low = middle + 1
        else:
            high = middle
    return Calibration(levels[max(0, low - 1)], scores)


def keeps_most(base: Score, noisy: Score) -> bool:
    name = _measure(base)
    allowed = (1 - _SHARE_KEPT) * abs(base[name])
    if name == "return":  # which may lie so near 0 that luck outweighs any share of it
        allowed = max(allowed, base["return"] - base["return_ci"][0])
    return bool(base[name] - noisy[name] <= allowed)


def _measure(base: Score) -> str:
    successes = round((base["success"] or 0) * base["episodes"])
    return "success" if successes >= _FEWEST_SUCCESSES else "return"
