"""The config keys of the jobs that run PPO in an environment."""

from dataclasses import dataclass

from ...util.errors import UserError
from ...util.schema import key, section
from .common import TrainConfig
from .ppo import ObjectiveConfig, PPOTrainConfig
from .pretrain import DataConfig, PretrainTrainConfig


@dataclass
class PPOConfig(TrainConfig):
    base_policy_path: str | None = key(None, "The checkpoint or run folder to start from.")
    objective: ObjectiveConfig = section(ObjectiveConfig)
    train: PPOTrainConfig = section(PPOTrainConfig)

    @property
    def from_scratch(self) -> bool:
        return self.job != "quickstart" and self.base_policy_path is None

    @property
    def scales_observations(self) -> bool:
        """The actor's, that is. A base policy keeps the scaling of its dataset."""
        return self.train.normalize_obs and not self.base_policy_path

    def check_combination(self) -> None:
        """Run once the policy and task are final, which may take a checkpoint or a simulator."""
        kind = self.policy.kind
        if self.from_scratch and self.policy.denoises:
            raise UserError(
                f"policy={kind} needs pretraining, and this run starts from scratch. "
                "Run pretrain and then finetune, or use policy=gaussian."
            )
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
        if self.train.use_bc_loss and self.from_scratch:
            raise UserError(
                "train.use_bc_loss holds a policy near its base, and this run has none. "
                "Use --config-name=finetune."
            )


@dataclass
class QuickstartConfig(PPOConfig, DataConfig):
    pretrain: PretrainTrainConfig = section(PretrainTrainConfig)
