"""The config keys of inspect."""

from dataclasses import dataclass

from ...util.schema import key
from .common import PolicyJobConfig
from .pretrain import DataConfig


@dataclass
class InspectConfig(PolicyJobConfig, DataConfig):
    checkpoint: str | None = key(None, "A checkpoint file or a run folder.")
