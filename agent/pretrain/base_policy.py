"""Cloning that goes on from a trained policy, with that policy's keys, scaling and transforms."""

import copy

import torch

from ...model.policy.base import Policy
from ...model.spaces import Spaces
from ...util.console import say
from ...util.errors import UserError
from ..dataset.cleaning.kept import Kept
from ..dataset.episodes import Episodes
from ..policies.data_scaling import scale_actions
from ..policies.policy_file import read_policy, read_policy_for_task
from ..run.folder import RunFolder
from .config import PretrainConfig

_SLACK = 0.05  # of an action's half range: data this near is not worth disturbing the policy for
_MOST_NAMED = 5


def read_base(cfg: PretrainConfig, task: Spaces | None, folder: RunFolder) -> Policy | None:
    """None for a run that starts afresh. One that has saved no longer needs its base's file."""
    if cfg.base_policy_path is None:
        return None
    path = str(folder.last) if cfg.resume and folder.last.exists() else cfg.base_policy_path
    base = read_policy_for_task(path, cfg, task) if task else read_policy(path, cfg)
    if type(base).imitation_loss is Policy.imitation_loss:
        raise UserError(
            f"{path} holds a policy={base.settings.kind}, which has no cloning loss here. Train it "
            "on with the code that made it, or improve it with finetune or residual."
        )
    return base


def fit_base_to_data(base: Policy, cfg: PretrainConfig, episodes: Episodes, kept: Kept) -> Policy:
    """A copy of `base` that can learn all of `episodes`."""
    if problem := _misfit(base.spaces, episodes):
        raise UserError(
            f"The dataset {cfg.dataset.path} does not fit the policy {cfg.base_policy_path}: "
            f"{problem}. Give data like the policy's own, with the same dataset.* keys, or leave "
            "out base_policy_path."
        )
    learner = copy.deepcopy(base)
    learner.resume_cloning()
    if learner.spaces.n_choices is None and (names := _widen_actions(learner, episodes, kept)):
        more = f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
        widened = f"{', '.join(names[:_MOST_NAMED])}{more}"
        say(f"The data exceeds the base policy's action range, which is widened for {widened}.")
    return learner


def _misfit(policy: Spaces, episodes: Episodes) -> str | None:
    data = episodes.spaces(discrete=policy.n_choices is not None)
    if data.mismatch(policy):
        return f"it has {_describe(data)}, and the policy {_describe(policy)}"
    if policy.tasks and episodes.tasks != policy.tasks:
        return f"its tasks are {episodes.tasks}, and the policy's, in order, {policy.tasks}"
    return None


def _describe(spaces: Spaces) -> str:
    choices = "" if spaces.n_choices is None else f" with {spaces.n_choices} choices"
    return f"observations {spaces.obs} and actions of size {spaces.action_dim}{choices}"


def _widen_actions(policy: Policy, episodes: Episodes, kept: Kept) -> list[str]:
    """Stretch the action range over the data's, and name the dimensions that this changed.

    A diffusion or flow policy cannot act outside that range, so it would never learn a
    correction that lies there.
    """
    scaler = policy.action_scaler
    centre, radius = scaler.centre.clone(), scaler.radius.clone()
    scaler.limit.fill_(torch.inf)  # it was set for the glitches of other data
    scale_actions(policy, episodes, kept, fit=True)
    low = torch.minimum(centre - radius, scaler.centre - scaler.radius)
    high = torch.maximum(centre + radius, scaler.centre + scaler.radius)
    grows = (scaler.centre - centre).abs() + scaler.radius > (1 + _SLACK) * radius
    scaler.centre.copy_(torch.where(grows, (high + low) / 2, centre))
    scaler.radius.copy_(torch.where(grows, (high - low) / 2, radius))
    names = policy.encoder.transforms.action_names
    return [name for name, grew in zip(names, grows.tolist(), strict=True) if grew]
