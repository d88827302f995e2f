"""The config keys of import_dppo."""

from dataclasses import dataclass

from ...util.schema import key
from .common import JobConfig


@dataclass
class ImportConfig(JobConfig):
    checkpoint: str | None = key(None, "DPPO's `state_N.pt`.")
    dppo_config: str | None = key(None, "The YAML that DPPO trained it with.")
    normalization_path: str | None = key(None, "DPPO's `normalization.npz`.")
