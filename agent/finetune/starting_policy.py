"""The policy that PPO starts from."""

from dataclasses import replace
from pathlib import Path

from ...model.policy.base import Policy
from ...model.policy.settings import DiffusionSettings
from ...model.spaces import Spaces
from ...util.checkpoint import read_robot_checkpoint
from ...util.console import warn
from ..policies.new_policy import policy_for_task
from ..policies.policy_file import read_policy_for_task
from ..run.folder import RunFolder
from .config import PPOConfig
from .tuning.settle import Config, tuned_steps


def with_tuned_steps(cfg: Config, folder: RunFolder) -> Config:
    """Choose `policy.ft_denoising_steps`, unless it is given or the weights have fixed it."""
    policy, path = cfg.policy, cfg.base_policy_path
    if not (path and isinstance(policy, DiffusionSettings)) or policy.ft_denoising_steps:
        return cfg
    stored = read_robot_checkpoint(folder.last if cfg.resume and folder.last.exists() else path)
    fixed = stored["policy"]["architecture"]["policy"].get("ft_denoising_steps")
    steps = fixed if stored["policy"]["finetuned"] else tuned_steps(policy)
    return replace(cfg, policy=replace(policy, ft_denoising_steps=steps))


def starting_policy(cfg: PPOConfig, task: Spaces, folder: RunFolder) -> Policy:
    path = cfg.base_policy_path
    if path and cfg.resume and folder.last.exists():
        path = _stored_base(path, folder)
    policy = read_policy_for_task(path, cfg, task) if path else policy_for_task(cfg, task)
    policy.begin_finetuning()
    policy.reset_noise()
    return policy


def _stored_base(path: str, folder: RunFolder) -> str:
    """A run keeps a copy of its base. One of version 1 did not."""
    if (kept := folder.best.with_name("base.pt")).exists():
        return str(kept)
    if Path(path).expanduser().exists():
        return path
    warn(f"The base policy {path} is gone, so this run's best checkpoint is used in its place.")
    return str(folder.path)
