"""A policy with fresh weights, shaped by the data or the task."""

from dataclasses import replace

import numpy as np
import torch

from ...model.critic import private_spaces
from ...model.policy.base import Policy
from ...model.policy.build import build_policy
from ...model.spaces import Spaces
from ...model.transforms import Transforms, transforms_for
from ...util.errors import UserError
from ...util.seeding import seeded_init
from ..dataset.cleaning.clean import Cleaning
from ..dataset.cleaning.kept import Kept
from ..dataset.episodes import Episodes
from ..run.config import DataConfig, TrainConfig
from .data_scaling import scale_actions, scale_observations


def policy_for_task(cfg: TrainConfig, task: Spaces) -> Policy:
    policy = _build(cfg, _seen_by_actor(cfg, task, task))
    if task.action_low is not None:
        _scale_by_bounds(policy, task)
    return policy


def spaces_for_data(
    cfg: DataConfig, episodes: Episodes, task: Spaces | None, cleaning: Cleaning
) -> Spaces:
    """What a policy would see of the data, checked against the task if there is one."""
    data = episodes.spaces(task.n_choices is not None if task else cfg.policy.discrete)
    spaces = _seen_by_actor(cfg, data, task or data)
    if task:
        spaces.check_fits(task, f"The dataset {cfg.dataset.path}", str(cfg.env.name))
        private_spaces(
            task, cfg.critic.obs_keys
        )  # refused now, if at all, and not after pretraining
        spaces = replace(task, obs=spaces.obs, images=spaces.images, transforms=spaces.transforms)
    spaces = cleaning.without_clock(spaces)
    relative = cfg.dataset.relative_actions or []
    spaces = replace(spaces, transforms=[*spaces.transforms, *relative])
    # What the user's transforms have rewritten stays as they wrote it.
    places = Transforms(spaces).places
    rotations = [each._asdict() for each in cleaning.rotations if each.key is None or places(each)]
    return replace(spaces, rotations=rotations, tasks=episodes.tasks)


def policy_for_data(
    cfg: DataConfig, episodes: Episodes, task: Spaces | None, cleaning: Cleaning | None = None
) -> Policy:
    """Scaled by the cleaned data's range."""
    cleaning = cleaning or Cleaning(Kept.everything(episodes.lengths))
    policy = _build(cfg, spaces := spaces_for_data(cfg, episodes, task, cleaning))
    if policy.encoder.state_keys:
        scale_observations(policy, episodes, cleaning.kept)
    if cfg.dataset.action_scaling == "bounds":
        if not np.isfinite([spaces.action_low or [np.inf], spaces.action_high or [np.inf]]).all():
            raise UserError(
                "dataset.action_scaling=bounds needs a task whose actions all have bounds. "
                "Add one with task=, or use dataset.action_scaling=data."
            )
        _scale_by_bounds(policy, spaces)
    if spaces.n_choices is None:
        scale_actions(policy, episodes, cleaning.kept, fit=cfg.dataset.action_scaling == "data")
    return policy


def _seen_by_actor(cfg: TrainConfig, offered: Spaces, task: Spaces) -> Spaces:
    keys = cfg.policy.obs_keys or [name for name in offered.obs if name not in cfg.critic.obs_keys]
    if not keys:
        raise UserError(
            f"critic.obs_keys={cfg.critic.obs_keys} leaves the actor nothing to see. "
            "Name its keys in policy.obs_keys."
        )
    seen = offered.select(keys, "policy.obs_keys")
    # Checked against the whole task, or a mistyped key would be dropped as one the actor lacks.
    Transforms(replace(task, transforms=cfg.env.transforms))
    return replace(seen, transforms=transforms_for(cfg.env.transforms, seen))


def _build(cfg: TrainConfig, spaces: Spaces) -> Policy:
    with seeded_init(cfg.seed, "policy"):
        return build_policy(spaces, cfg)


def _scale_by_bounds(policy: Policy, spaces: Spaces) -> None:
    """A dimension that lacks a bound keeps its units. A relative one is centred on no motion."""
    low, high = torch.tensor(spaces.action_low).float(), torch.tensor(spaces.action_high).float()
    bounded = (high - low).isfinite()
    low, high = low.where(bounded, -1.0), high.where(bounded, 1.0)
    centre = (low + high) / 2 * torch.tensor(policy.encoder.transforms.relative)
    form = policy.encoder.transforms.action_form
    low, high = (low - centre)[form.sources], (high - centre)[form.sources]
    for index, reach in enumerate(form.reaches):
        if reach:  # a rotation's continuous form has bounds of its own
            low[index], high[index] = -reach, reach
    policy.action_scaler.fit_range(low, high, constant_radius=1e-6)
