"""Saving a policy with its task, and loading it back."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypeVar

from ...model.actor import Actor
from ...model.imported.policy import ImportedPolicy
from ...model.policy.base import Policy
from ...model.policy.build import pack_policy, unpack_policy
from ...model.residual import ResidualPolicy, ResidualShape
from ...model.settings import Architecture
from ...model.spaces import Spaces
from ...model.transforms import transforms_for
from ...util.checkpoint import read_robot_checkpoint, write_checkpoint
from ...util.console import warn
from ...util.errors import UserError, first_line, raise_if_out_of_memory
from ...util.seeding import seeded_init
from ..env.config import TASK_KEYS, EnvConfig
from ..run.config import PolicyJobConfig
from .imported_scaling import fit_scaling, watch
from .imported_weights import bring_back, set_aside

StoredPolicy = Policy | ResidualPolicy
ActorT = TypeVar("ActorT", bound=Actor)


def save_policy(path: Path, policy: Policy, env: EnvConfig, **extra: Any) -> None:
    task = {name: asdict(env)[name] for name in TASK_KEYS} if env.name else None
    write_checkpoint(path, {"policy": set_aside(pack_policy(policy), path), "env": task, **extra})


def pack_residual(policy: ResidualPolicy) -> dict[str, Any]:
    """A checkpoint's `residual` entry. Its `policy` is then the base."""
    return {"shape": asdict(policy.shape), "weights": policy.own_weights()}


def read_policy(path: str | Path, architecture: Architecture | None = None) -> Policy:
    """One that can be trained on."""
    if isinstance(policy := read_actor(path, architecture), ResidualPolicy):
        raise UserError(
            f"{path} holds a base policy with a residual, which cannot be trained on in a new run. "
            "Resume its run with a larger budget, or start from its checkpoint/base.pt."
        )
    return policy


def read_actor(path: str | Path, architecture: Architecture | None = None) -> StoredPolicy:
    content = read_robot_checkpoint(path)
    try:
        with seeded_init(0, "overwritten"):
            policy = unpack_policy(bring_back(content["policy"], path), architecture)
            if (packed := content.get("residual")) and packed["weights"]["bound"]:
                corrected = ResidualPolicy(policy, ResidualShape(**packed["shape"])).eval()
                corrected.load_own_weights(packed["weights"])
                return corrected
            return policy
    except (KeyError, TypeError, RuntimeError, MemoryError) as error:
        raise_if_out_of_memory(error, path)
        raise UserError(
            f"The checkpoint {path} is damaged or was edited ({first_line(error)}). "
            "Copy it again or choose another."
        ) from error


def read_policy_for_task(path: str, cfg: PolicyJobConfig, task: Spaces) -> Policy:
    policy = fit_to_task(read_policy(path, cfg), path, cfg, task)
    if isinstance(policy, ImportedPolicy) and not policy.is_scaled:  # imported without a task
        if cfg.env.n_envs == 1:  # the job may hold that one instance already
            raise UserError(
                f"{path} was imported without a task, so it has not been watched in one. Import "
                "it again with the task and env.n_envs=1."
            )
        fit_scaling(policy, watch(policy, cfg.env, cfg.seed), cfg.seed)
    return policy


def fit_to_task(policy: ActorT, path: str, cfg: PolicyJobConfig, task: Spaces) -> ActorT:
    policy.spaces.check_fits(task, f"The policy {path}", str(cfg.env.name))
    asked, own = transforms_for(cfg.env.transforms, policy.spaces), policy.spaces.transforms
    # At the end, cleaning may have added one to skip a clock, and an import relative actions.
    ours = all(text.endswith("[1:]") or text.startswith("action[") for text in own[len(asked) :])
    if asked and not (own[: len(asked)] == asked and ours):
        warn(f"env.transforms has no effect: {path} uses the transforms saved with it, {own}.")
    # Data alone knows none of these, and a deployed policy must act as it did in the task.
    learned = ("action_shape", "action_low", "action_high", "one_hot")
    policy.spaces = replace(policy.spaces, **{name: getattr(task, name) for name in learned})
    return policy
