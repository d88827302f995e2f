"""The config keys of eval and collect."""

from dataclasses import dataclass

from ...util.schema import key
from .common import PolicyJobConfig


@dataclass
class EvalConfig(PolicyJobConfig):
    checkpoint: str | None = key(None, "A checkpoint file or a run folder.")
