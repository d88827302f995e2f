"""What APPO changes in PPO's mathematics: the advantages, and the old log-probability."""

import math

import numpy as np
from torch import Tensor

from ..finetune.advantage import Estimator, Steps, gae_estimator


def vtrace(
    steps: Steps, log_weights: np.ndarray, gamma: float, trace_lambda: float
) -> tuple[np.ndarray, np.ndarray]:
    """V-trace (Espeholt et al. 2018). Episode ends count as in `gae`.

        rho_t = min(1, target / behaviour)
        v_t - V(s_t) = rho_t * (delta_t + gamma * lambda * (v_t+1 - V(s_t+1)))
        A_t = rho_t * (r_t + gamma * v_t+1 - V(s_t))

    Args:
        steps: rewards, values and ends, each [T, E].
        log_weights: log(target / behaviour), [T, E].

    Returns:
        The advantages A and the critic's targets v, both [T, E].
    """
    rho = truncated(log_weights)
    errors = steps.rewards + gamma * np.where(steps.terminated, 0.0, steps.next_values)
    errors -= steps.values
    carry = gamma * ~steps.ended
    excess = np.zeros((len(errors) + 1, errors.shape[1]))  # each target, less its value
    for t in reversed(range(len(errors))):
        excess[t] = rho[t] * (errors[t] + trace_lambda * carry[t] * excess[t + 1])
    return rho * (errors + carry * excess[1:]), steps.values + excess[:-1]


def vtrace_estimator(
    log_weights: np.ndarray, gamma: float, trace_lambda: float, centre: bool
) -> Estimator:
    """With `centre`, the advantages' mean is 0, so that normalising them only scales them.

    The baseline must carry the weights too. A plain mean would push down every action that the
    policy has just moved away from, and that feeds on itself.
    """

    def estimate(steps: Steps) -> tuple[np.ndarray, np.ndarray]:
        advantages, targets = vtrace(steps.on_host(), log_weights, gamma, trace_lambda)
        if centre:
            rho = truncated(log_weights)
            advantages -= rho * advantages.sum() / max(rho.sum(), 1e-30)
        return advantages, targets

    return estimate


def truncated(log_weights: np.ndarray) -> np.ndarray:
    """The importance weights, cut at 1: V-trace's rho."""
    return np.exp(np.minimum(log_weights, 0.0))


def plain_returns(gamma: float, use_critic: bool) -> Estimator:
    """Discounted returns. The critic, if any, is their baseline and stands for what was cut."""

    def estimate(steps: Steps) -> tuple[np.ndarray, np.ndarray]:
        if not use_critic:
            nothing = 0 * steps.values
            steps = steps._replace(values=nothing, next_values=nothing)
        return gae_estimator(gamma, 1.0)(steps)

    return estimate


def old_log_prob(target: Tensor, behaviour: Tensor) -> Tensor:
    """Makes the ratio min(behaviour / target, 2) * new / behaviour (IMPACT, Luo et al. 2020)."""
    return target.maximum(behaviour - math.log(2))
