"""The config keys of report."""

from dataclasses import dataclass

from ...util.schema import key
from .common import JobConfig


@dataclass
class ReportConfig(JobConfig):
    runs: str | None = key(None, "A folder of runs, searched at every depth.")
    pool: list[str] = key([], "Settings that, like `seed`, may differ between pooled runs.")
