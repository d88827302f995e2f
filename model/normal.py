"""Formulas for independent normal variables. All are per dimension; callers reduce."""

import math

from torch import Tensor

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


def log_prob(x: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    return -0.5 * ((x - mean) / log_std.exp()).square() - (log_std + _HALF_LOG_TWO_PI)


def entropy(log_std: Tensor) -> Tensor:
    return log_std + (0.5 + _HALF_LOG_TWO_PI)


def kl(old_mean: Tensor, old_log_std: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """KL(old || new)."""
    log_ratio = old_log_std - log_std
    return (
        0.5 * ((2 * log_ratio).expm1() + ((old_mean - mean) / log_std.exp()).square()) - log_ratio
    )
