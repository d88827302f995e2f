"""The config keys of every job, with their types, defaults and meanings."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from ...model.settings import Architecture, CriticSettings
from ...util.errors import UserError
from ...util.schema import key, section
from .ppo import ObjectiveConfig, PPOTrainConfig


@dataclass
class EnvConfig:
    task: str | None = key(None, "The task's name. Set by `task=`.")
    name: str | None = key(None, "A gymnasium id. `module:ID` imports the module first.")
    kwargs: dict[str, Any] = key({}, "Passed to `gymnasium.make`.")
    wrappers: list[Any] = key(
        [], "Wrapper classes, each `module.Class` or `{_target_:module.Class,arg:value}`."
    )
    max_episode_steps: int | None = key(None, "The time limit; null: the id's own.", low=1)
    success_key: str | None = key(None, "The `info` entry that is true on success.")
    n_envs: int = key(40, "Training environments.", low=1)
    n_workers: int | None = key(
        None, "Simulator processes; 0: none; null: threads, or a process per core.", low=0
    )

    def check(self, prefix: str) -> None:
        for wrapper in self.wrappers:
            target = wrapper.get("_target_") if isinstance(wrapper, dict) else wrapper
            if not isinstance(target, str):
                raise UserError(
                    f"{prefix}wrappers holds {wrapper!r}. Give each wrapper as module.Class, "
                    "or as {_target_:module.Class,arg:value}."
                )
        if self.name is None and self.task is not None:
            raise UserError(f"task={self.task} needs a gymnasium id. Add {prefix}name=ID.")


@dataclass
class WandbConfig:
    mode: Literal["online", "offline", "disabled"] | None = key(
        None, "null: `WANDB_MODE`, else online if you are logged in, else offline."
    )
    project: str = key("policytune", "The wandb project.")
    entity: str | None = key(None, "The wandb team or user.")


@dataclass
class DatasetConfig:
    path: str | None = key(None, "An npz file or a Minari folder.")
    held_out: float = key(0.05, "Share of episodes kept for `val_loss`.", low=0, high=0.5)
    action_scaling: Literal["data", "bounds"] = key(
        "data", "Scale actions by the data's range or the action space's bounds."
    )


@dataclass
class PretrainTrainConfig:
    n_epochs: int | None = key(None, "Passes over the data; null: about `n_batches`.", low=1)
    n_batches: int = key(8000, "Sets the length when `n_epochs` is null.", low=1)
    max_seconds: float | None = key(None, "Stop after this long, evaluation included.", above=0)
    batch_size: int = key(256, "Chunks per gradient step.", low=1)
    learning_rate: float = key(1e-3, "The peak, falling on a cosine to a tenth.", above=0)
    weight_decay: float = key(1e-6, "AdamW's weight decay.", low=0)
    ema_decay: float = key(0.995, "Decay of the weight average that is saved.", low=0, high=1)
    val_freq: int | None = key(None, "Epochs between rollouts; null: four in the run.", low=1)
    val_episodes: int = key(32, "Episodes that choose `best.pt`.", low=1)
    save_model_freq: int | None = key(None, "Epochs between saves; null: as `val_freq`.", low=1)


@dataclass
class JobConfig:
    job: str = key("", "The job's name, which picks this schema.")
    _target_: str = key("", "The class that runs the job. Name your subclass here.")
    logdir: str = key("${new_logdir:${job}}", "The run folder. It must not hold a run yet.")
    seed: int = key(0, "Seeds everything.", low=0)
    device: str = key("auto", "`cpu`, `cuda` or `cuda:N`. `auto` takes a GPU if there is one.")
    n_threads: int | None = key(None, "Cores to use; null: all that are allowed.", low=1)
    kernel: Literal["auto", "torch", "onednn"] = key("auto", "The CPU matrix kernel.")
    env: EnvConfig = section(EnvConfig)
    wandb: WandbConfig | None = section(WandbConfig)

    def check(self, prefix: str) -> None:
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device):
            raise UserError(f"device cannot be {self.device!r}. Use auto, cpu, cuda or cuda:N.")


@dataclass
class PolicyJobConfig(JobConfig, Architecture):
    n_episodes: int = key(100, "Episodes in a reported score, or to collect.", low=1)

    def check(self, prefix: str) -> None:
        JobConfig.check(self, prefix)
        Architecture.check(self, prefix)


@dataclass
class EvalConfig(PolicyJobConfig):
    checkpoint: str | None = key(None, "A checkpoint file or a run folder.")


@dataclass
class ImportConfig(JobConfig):
    checkpoint: str | None = key(None, "DPPO's `state_N.pt`.")
    dppo_config: str | None = key(None, "The YAML that DPPO trained it with.")
    normalization_path: str | None = key(None, "DPPO's `normalization.npz`.")


@dataclass
class TrainConfig(PolicyJobConfig):
    critic: CriticSettings = section(CriticSettings)


@dataclass
class DataConfig:
    dataset: DatasetConfig = section(DatasetConfig)
    normalization_path: str | None = key(
        None, "Units of DPPO's scaled npz; null: the `normalization.npz` beside it."
    )


@dataclass
class PretrainConfig(TrainConfig, DataConfig):
    train: PretrainTrainConfig = section(PretrainTrainConfig)


@dataclass
class PPOConfig(TrainConfig):
    base_policy_path: str | None = key(None, "The checkpoint or run folder to start from.")
    objective: ObjectiveConfig = section(ObjectiveConfig)
    train: PPOTrainConfig = section(PPOTrainConfig)

    def check_combination(self) -> None:
        """Run once the policy and task are final, which may take a checkpoint or a simulator."""
        kind = self.policy.kind
        if self.train.ent_coef and not self.policy.entropy_learns:
            raise UserError(
                f"train.ent_coef={self.train.ent_coef} would do nothing: the entropy of this "
                f"policy={kind} is fixed or has no closed form. Set it to 0, or use a "
                "categorical or Gaussian policy, or flow with policy.learn_noise=true."
            )
        if self.objective.kl_penalty and not self.policy.has_kl:
            raise UserError(
                f"objective.kl_penalty needs an exact KL, which policy={kind} lacks. "
                "Use objective=clip."
            )
        if not self.objective.clip and getattr(self.policy, "clip_range_base", None):
            raise UserError(
                "policy.clip_range_base would do nothing with objective.clip=false. "
                "Set it to null, or use objective=clip_kl."
            )
        if self.train.target_success is not None and self.env.success_key is None:
            raise UserError("train.target_success needs a task with success. Set env.success_key.")
        if self.job == "ppo" and self.policy.denoises:
            raise UserError(
                f"policy={kind} needs pretraining, and the ppo job starts from scratch. "
                "Run pretrain and then finetune, or use policy=gaussian."
            )
        if self.train.use_bc_loss and self.job == "ppo":
            raise UserError(
                "train.use_bc_loss holds a policy near its base, and the ppo job has none. "
                "Use --config-name=finetune."
            )


@dataclass
class QuickstartConfig(PPOConfig, DataConfig):
    pretrain: PretrainTrainConfig = section(PretrainTrainConfig)


SCHEMAS: dict[str, type[JobConfig]] = {
    "quickstart": QuickstartConfig,
    "pretrain": PretrainConfig,
    "finetune": PPOConfig,
    "ppo": PPOConfig,
    "eval": EvalConfig,
    "collect": EvalConfig,
    "import_dppo": ImportConfig,
}
