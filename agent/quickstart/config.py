"""The config keys of the quickstart."""

from dataclasses import dataclass

from ...util.schema import Raw, section
from ..finetune.config import PPOConfig, with_wide_defaults
from ..pretrain.config import PretrainTrainConfig
from ..run.config import DataConfig


@dataclass(frozen=True)
class QuickstartConfig(PPOConfig, DataConfig):
    finetunes = True
    pretraining_section = "pretrain"
    derived_keys = ("base_policy_path",)  # it names its own base, wherever the folder now is

    pretrain: PretrainTrainConfig = section(PretrainTrainConfig)

    @classmethod
    def with_policy_defaults(cls, raw: Raw, stored: Raw | None) -> Raw:
        return with_wide_defaults(raw, raw["policy"])
