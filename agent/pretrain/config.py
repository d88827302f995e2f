"""The config keys of pretrain."""

from dataclasses import dataclass

from ...util.errors import UserError
from ...util.scheduler import SchedulerConfig
from ...util.schema import key, section
from ..run.config import DataConfig
from ..run.default_limits import check_has_end

# With a base policy, no default of cfg/pretrain.yaml may say what the policy is.
BASE_DECIDES = ("policy=auto", "network=auto")


@dataclass(frozen=True)
class PretrainTrainConfig:
    n_epochs: int | None = key(None, "Stop after this many passes over the data.", low=1)
    n_batches: int | None = key(
        8000,
        "Stop after about this many batches. Chosen from the data, unless a budget is given.",
        low=1,
    )
    max_seconds: float | None = key(None, "Stop after this long, evaluation included.", above=0)
    batch_size: int = key(256, "Chunks per gradient step.", low=1)
    learning_rate: float = key(1e-3, "The peak, falling on a cosine to a tenth.", above=0)
    lr_scheduler: SchedulerConfig | None = key(
        None, "Cosine cycles counted in epochs, in place of that fall."
    )
    weight_decay: float = key(1e-6, "AdamW's weight decay.", low=0)
    ema_decay: float = key(0.995, "Decay of the weight average that is saved.", low=0, high=1)
    val_freq: int | None = key(None, "Epochs between rollouts; null: four in the run.", low=1)
    val_episodes: int = key(32, "Episodes that choose `best.pt`.", low=1)
    save_model_freq: int | None = key(None, "Epochs between saves; null: as `val_freq`.", low=1)

    def check(self, prefix: str) -> None:
        check_has_end(self, prefix)
        if self.lr_scheduler and (least := self.lr_scheduler.min_lr or 0) > self.learning_rate:
            raise UserError(
                f"{prefix}lr_scheduler.min_lr={least} is above {prefix}learning_rate="
                f"{self.learning_rate}. Lower it."
            )


@dataclass(frozen=True)
class PretrainConfig(DataConfig):
    pretraining_section = "train"
    fixed_on_resume = ("train.val_episodes", "train.batch_size")

    base_policy_path: str | None = key(
        None, "A checkpoint or run folder to go on cloning from; null: start afresh."
    )
    train: PretrainTrainConfig = section(PretrainTrainConfig)
