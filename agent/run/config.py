"""The config keys that jobs share."""

import re
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

from ...model.network.settings import CriticSettings
from ...model.settings import Architecture
from ...util.errors import UserError
from ...util.schema import AUTO, Raw, key, section
from ..dataset.config import DatasetConfig
from ..env.config import EnvConfig


@dataclass(frozen=True)
class WandbConfig:
    mode: Literal["online", "offline", "disabled"] | None = key(
        None, "null: wandb's own setting, or offline if you are not logged in."
    )
    project: str = key("policytune", "The wandb project.")
    entity: str | None = key(None, "The wandb team or user.")
    group: str | None = key(None, "The wandb group; null: the sweep's, if there is one.")


@dataclass(frozen=True)
class JobConfig:
    """Checked once, and then frozen. A value that is chosen at run time is the job's state."""

    # Keys that the saved state was shaped by, and keys that the job fills in for itself.
    fixed_on_resume: ClassVar[tuple[str, ...]] = ()
    derived_keys: ClassVar[tuple[str, ...]] = ()
    pretraining_section: ClassVar[str | None] = None  # in a job that pretrains

    job: str = key("", "The job's name, which picks this schema.")
    _target_: str | None = key(None, "Your subclass, as `module.Class`; null: the job's own class.")
    agent: dict[str, Any] = key({}, "The keys of that subclass's `Settings`.")
    logdir: str = key("${new_logdir:${job}}", "The run folder. It must not hold a run yet.")
    resume: str | None = key(
        None, "A training run's folder, to continue. `auto`: `logdir`, if a run is there."
    )
    keep_checkpoints: int = key(2, "Training keeps this many of the newest `itr_N.pt`.", low=0)
    seed: int = key(0, "Seeds everything.", low=0)
    device: str = key("auto", "`cpu`, `cuda`, `cuda:N` or `mps`. `auto` takes CUDA if it works.")
    base_device: str | None = key(
        None, "Where an imported model runs, apart from what learns; null: on `device`."
    )
    n_threads: int | None = key(None, "Cores to use; null: all that are allowed.", low=1)
    kernel: Literal["auto", "torch", "onednn"] = key("auto", "The CPU matrix kernel.")
    env: EnvConfig = section(EnvConfig)
    wandb: WandbConfig | None = section(WandbConfig)
    default_limits: list[str] = key(
        [], "Filled in for you: the limits that are only defaults, and give way to your budget."
    )
    overrides: list[str] = key([], "Filled in for you: what you typed, by which `report` labels.")

    @classmethod
    def with_policy_defaults(cls, raw: Raw, stored: Raw | None) -> Raw:
        """Add the defaults that depend on the kind of policy. `stored` is a checkpoint's."""
        return raw

    def check_combination(self) -> None:
        """Run once the policy and task are final, which may take a checkpoint or a simulator."""

    def check(self, prefix: str) -> None:
        for name, value in (("device", self.device), ("base_device", self.base_device or "auto")):
            if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", value):
                raise UserError(f"{name} cannot be {value!r}. Use auto, cpu, cuda, cuda:N or mps.")


@dataclass(frozen=True)
class PolicyJobConfig(JobConfig, Architecture):
    n_episodes: int = key(100, "Episodes in a reported score, or to collect.", low=1)
    n_videos: int = key(0, "Reported episodes to film; PPO films them before and after.", low=0)

    def check(self, prefix: str) -> None:
        JobConfig.check(self, prefix)
        Architecture.check(self, prefix)

    @property
    def finetunes(self) -> bool:
        return False

    def check_combination(self) -> None:
        if self.policy.exploration_std == AUTO and not self.finetunes:
            raise UserError(
                "policy.noise_std=auto measures a base policy before fine-tuning, which this "
                f"{self.job} job does not do. Give a number, or leave it out."
            )


@dataclass(frozen=True)
class TrainConfig(PolicyJobConfig):
    critic: CriticSettings = section(CriticSettings)


@dataclass(frozen=True)
class DataConfig(TrainConfig):
    dataset: DatasetConfig = section(DatasetConfig)
    normalization_path: str | None = key(
        None, "Units of DPPO's scaled npz; null: the `normalization.npz` beside it."
    )
    left_open: list[str] = key([], "Filled in for you: the keys that are chosen from the data.")


class JobSpec(NamedTuple):
    """A job's entry in the table."""

    schema: type[JobConfig]
    runner: str  # its class, below `policytune.agent`
    summary: str  # what it does, in one line of --help
    paths: tuple[str, ...] = ()  # keys that must name something that exists
    inherits: str | None = None  # the key of the checkpoint that the policy and task come from
    inherited_groups: tuple[str, ...] = ()  # config groups that are chosen if it does inherit
    needs_task: bool = False
    trains: bool = False
    head_from_task: bool = False  # with no checkpoint, the action space picks the kind of policy
    stage: str | None = None  # its section in a report: "" for RL, and None if it is left out
    outputs: tuple[str, ...] = ()  # what only this job writes, and a new logdir must not hold
    passes_target_on: bool = False  # `_target_` names a stage that `runner` starts
