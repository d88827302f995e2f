"""The config keys of export."""

from dataclasses import dataclass
from typing import Literal

from ...util.schema import key
from .common import JobConfig


@dataclass
class ExportConfig(JobConfig):
    checkpoint: str | None = key(None, "A checkpoint file or a run folder.")
    format: Literal["onnx", "pt2"] = key("onnx", "For ONNX Runtime, or for `torch.export.load`.")
