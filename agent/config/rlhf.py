"""The config keys of rlhf."""

from dataclasses import dataclass

from .common import JobConfig


@dataclass
class RLHFConfig(JobConfig):
    pass
