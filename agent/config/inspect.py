"""The config keys of inspect."""

from dataclasses import dataclass

from ...util.errors import UserError
from ...util.schema import key, section
from .common import TrainConfig
from .ppo import ObjectiveConfig, PPOTrainConfig
from .pretrain import DataConfig


@dataclass
class InspectConfig(TrainConfig, DataConfig):
    checkpoint: str | None = key(None, "A checkpoint file or a run folder.")
    objective: ObjectiveConfig = section(ObjectiveConfig)
    train: PPOTrainConfig = section(PPOTrainConfig)

    def check(self, prefix: str) -> None:
        super().check(prefix)
        if self.dataset.path is None and self.checkpoint is None:
            raise UserError("inspect needs dataset.path=PATH, checkpoint=PATH or both. See --help.")
