"""Evidence that an import acts as the original did, and signs that its units are not the task's."""

import numpy as np
import torch
from torch import Tensor

from ....model.imported.policy import ImportedPolicy
from ....model.network.encoder import Observations
from ....model.spaces import Spaces
from ....util.errors import UserError
from ...eval.score import Score, number_format
from ...policies.imported_scaling import Watched
from .found import Found

TOLERANCE = 1e-4
_WRONG = 1e-2  # more than half-precision arithmetic explains
_N_COMPARED = 16


@torch.no_grad()
def refuse_memory(policy: ImportedPolicy, obs: Observations) -> None:
    """One model serves many episodes at once, so a row's chunk must follow from that row alone."""
    frozen, obs = policy.frozen, {key: x.to(policy.device) for key, x in obs.items()}
    noise = _noise(policy, obs)
    chunks = policy.plan(obs, noise)
    policy.plan({key: x.roll(1, 0) for key, x in obs.items()}, noise)
    if _error(policy.plan(obs, noise), chunks) > TOLERANCE:
        raise UserError(
            f"{frozen.name} gave different actions for the same input. It must keep no state "
            "between calls: give it a history with policy.cond_steps. If it samples, it must take "
            "`noise` or use torch's generator."
        )
    if not frozen.noise.seeded:
        alone = policy.plan({key: x[-1:] for key, x in obs.items()}, noise[-1:])
        if alone.shape[1:] != chunks.shape[1:] or _error(alone, chunks[-1:]) > _WRONG:
            raise UserError(
                f"{frozen.name} acts differently on an observation alone than within a batch. Each "
                "row is another episode, so it must not mix them, as statistics of the batch do."
            )


@torch.no_grad()
def compare(policy: ImportedPolicy, found: Found, obs: Observations) -> float | None:
    """The largest difference from the original, given the same observations and noise."""
    if found.original is None:
        return None
    frozen, n_rows = policy.frozen, len(next(iter(obs.values())))
    rows = torch.linspace(0, n_rows - 1, min(n_rows, _N_COMPARED)).long()
    obs = {key: x[rows].to(policy.device) for key, x in obs.items()}
    noise = _noise(policy, obs)
    own_noise = noise.flatten(1).to(frozen.device) if frozen.noise.size else None
    theirs = frozen.run(found.original, obs, frozen.noise.sampling(own_noise))
    error = _error(policy.plan(obs, noise)[:, : theirs.shape[1]], theirs)
    if not error <= _WRONG:
        raise UserError(
            f"Rebuilt from what a checkpoint can hold, {frozen.name} differs from "
            f"{found.original_name} by {error:.2g}. All that it acts by must be among its "
            "parameters and buffers, and it must not remember earlier chunks, as it does with "
            "LeRobot's temporal_ensemble_coeff."
        )
    return error


def _noise(policy: ImportedPolicy, obs: Observations) -> Tensor:
    rows = len(next(iter(obs.values())))
    return policy.draw_noise(rows, torch.Generator().manual_seed(0)).to(policy.device)


def _error(ours: Tensor, theirs: Tensor) -> float:
    """In the actions' units, or as a share of a dimension's largest action if that is above 1."""
    return ((ours - theirs).abs() / theirs.abs().amax((0, 1)).clamp(min=1)).max().item()


def check_observations(found: Found, watched: Watched) -> list[str]:
    """Only the episodes' starts, since a policy that fails goes astray in any units."""
    findings = []
    for key, (low, high) in found.ranges.items():
        starts = watched.obs[key][watched.is_first, -1].flatten(1).numpy()
        margin = 0.1 * (high - low) + 1e-6 * (1 + np.abs(high))
        outside = (starts < low - margin) | (starts > high + margin)
        if len(far := np.flatnonzero(outside.mean(0) > 0.5)):
            index, more = far[0], f" (and {len(far) - 1} more of its numbers)" * (len(far) > 1)
            findings.append(
                f"{key}[{index}]{more} starts between {starts[:, index].min():.3g} and "
                f"{starts[:, index].max():.3g} in the task, and the policy was trained on "
                f"{low[index]:.3g} to {high[index]:.3g}. Check the task's units and order."
            )
    return findings


def check_actions(spaces: Spaces, watched: Watched) -> list[str]:
    if spaces.action_low is None:
        return []
    actions = watched.actions.flatten(0, 1).numpy()
    low, high = np.array(spaces.action_low), np.array(spaces.action_high)
    span = high - low
    far = ((actions < low - span) | (actions > high + span)).mean(0) > 0.5
    if far.any():
        index, sign = far.argmax(), "Most of the policy's actions are far outside the task's bounds"
    elif np.isfinite(span).all() and (np.ptp(actions, axis=0) < 0.01 * span).all():
        index, sign = 0, "The policy uses under 1% of the range of the task's actions"
    else:
        return []
    return [
        f"{sign}: action[{index}] runs from {actions[:, index].min():.3g} to "
        f"{actions[:, index].max():.3g}, and the task's from {low[index]:.3g} to "
        f"{high[index]:.3g}. It must return the task's units, with any normalisation undone."
    ]


def check_score(score: Score, random: Score) -> list[str]:
    succeeds = (score["success"] or 0) > (random["success"] or 0)
    if succeeds or score["return"] > random["return"]:
        return []
    form = number_format(score)
    return [
        f"Its return, {score['return']:{form}}, is no better than the {random['return']:{form}} of "
        "random actions. If it did better elsewhere, check the units and order of observations "
        "and actions, the images' layout, policy.cond_steps and policy.act_steps."
    ]
