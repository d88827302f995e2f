"""A policy with fresh weights, shaped by the data or the task."""

from dataclasses import replace

import torch

from ..model.critic import private_spaces
from ..model.policy.base import Policy
from ..model.policy.build import build_policy
from ..model.spaces import Spaces
from ..util.errors import UserError
from ..util.seeding import seeded_init
from .config.common import TrainConfig
from .config.pretrain import PretrainConfig
from .dataset.episodes import Episodes
from .env.make import describe_env


def policy_for_task(cfg: TrainConfig, task: Spaces) -> Policy:
    policy = _build(cfg, _seen_by_actor(cfg, task))
    if task.action_low is not None:
        _scale_by_bounds(policy, task)
    return policy


def policy_for_data(cfg: PretrainConfig, episodes: Episodes) -> Policy:
    """Scaled by the data's range, and checked against the task if there is one."""
    task = describe_env(cfg.env) if cfg.env.name else None
    spaces = _seen_by_actor(
        cfg, episodes.spaces(task.n_choices is not None if task else cfg.policy.discrete)
    )
    if task:
        spaces.check_fits(task, f"The dataset {cfg.dataset.path}", str(cfg.env.name))
        private_spaces(task, cfg.critic)  # refused now, if at all, and not after pretraining
        spaces = replace(task, obs=spaces.obs, images=spaces.images)
    policy = _build(cfg, spaces)
    if keys := policy.encoder.state_keys:
        state = policy.encoder.state({k: torch.from_numpy(episodes.obs[k])[None] for k in keys})[0]
        # A dimension that was constant in the data must not explode when it moves a little.
        policy.encoder.scaler.fit_range(*state.aminmax(dim=0), constant_radius=1.0)
    if cfg.dataset.action_scaling == "bounds":
        if spaces.action_low is None:
            raise UserError(
                "dataset.action_scaling=bounds needs a task whose actions have bounds. "
                "Add one with task=, or use dataset.action_scaling=data."
            )
        _scale_by_bounds(policy, spaces)
    elif spaces.n_choices is None:
        low, high = torch.from_numpy(episodes.actions).float().aminmax(dim=0)
        # An action that was constant stays where it was.
        policy.action_scaler.fit_range(low, high, constant_radius=1e-6)
    return policy


def _seen_by_actor(cfg: TrainConfig, spaces: Spaces) -> Spaces:
    keys = cfg.policy.obs_keys or [name for name in spaces.obs if name not in cfg.critic.obs_keys]
    if not keys:
        raise UserError(
            f"critic.obs_keys={cfg.critic.obs_keys} leaves the actor nothing to see. "
            "Name its keys in policy.obs_keys."
        )
    return spaces.select(keys, "policy.obs_keys")


def _build(cfg: TrainConfig, spaces: Spaces) -> Policy:
    with seeded_init(cfg.seed, "policy"):
        return build_policy(spaces, cfg)


def _scale_by_bounds(policy: Policy, spaces: Spaces) -> None:
    low, high = torch.tensor(spaces.action_low), torch.tensor(spaces.action_high)
    policy.action_scaler.fit_range(low.float(), high.float(), constant_radius=1e-6)
