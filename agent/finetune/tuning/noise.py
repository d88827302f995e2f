"""`policy.noise_std=auto`: the most exploration noise that the base policy bears."""

import time
from collections.abc import Callable

from ....model.policy.base import Policy
from ...eval.calibration import SHARE_KEPT, Calibration, Calibrator
from ...eval.comparison import Results
from .settle import bears_high_noise, noise_levels

_CALIBRATION_SHARE = 0.25  # of train.max_seconds, at most
# A high noise must leave the base this share of its score, and falls to that share of itself.
_SHARE_KEPT_AT_FIRST, _FINAL_NOISE = 1 / 3, 1 / 3


def calibrate_noise(
    policy: Policy,
    base: Results,
    explore: Callable[[], Results],
    random_return: Callable[[], float],
    play_seconds: float,
    max_seconds: float,
) -> Calibration:
    """Try levels on `policy`, and say the choice. The policy is left with the last that was tried.

    `explore` plays the episodes of `base` with the policy's noise, in about `play_seconds`.
    """
    deadline = time.perf_counter() + _CALIBRATION_SHARE * max_seconds - play_seconds

    def play_at(level: float) -> Results:
        policy.set_noise(level)
        policy.reset_noise()
        return explore()

    kept = _SHARE_KEPT_AT_FIRST if bears_high_noise(policy.settings) else SHARE_KEPT
    calibrator, levels = Calibrator(base, random_return, kept=kept), noise_levels(policy.settings)
    found = calibrator.search(levels, play_at, lambda: time.perf_counter() <= deadline)
    choice = f"policy.noise_std={found.chosen:g}, the exploration noise"
    calibrator.explain(found, choice, "policy.noise_std")
    return found


def set_noise(policy: Policy, std: float, keeps_final: bool) -> None:
    """`keeps_final`: the user has said where the noise ends."""
    if bears_high_noise(policy.settings) and not keeps_final:
        policy.change_settings(final_noise_std=round(_FINAL_NOISE * std, 6))
    policy.set_noise(std)
