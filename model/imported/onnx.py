"""An ONNX graph as a torch module, run by ONNX Runtime."""

import os
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...util.imports import import_extra
from ..network.encoder import Observations


def open_session(graph: bytes | str) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    runtime = import_extra("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    return runtime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class OnnxModel(nn.Module):
    """`about["inputs"]` says how each of the graph's inputs is made.

    It gives the observation `key` (None for the noise), a row's `shape`, the `dtype`, whether to
    `transpose` an image to channels first, and what to `divide` by.
    """

    def __init__(self, about: dict[str, Any], weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.about, self.session = about, open_session(weights["graph"].numpy().tobytes())
        noise = [port["shape"] for port in about["inputs"].values() if port["key"] is None]
        self.noise_shape = noise[0] if noise else None

    def forward(self, obs: Observations, noise: Tensor | None = None) -> Tensor:
        return run_session(self.session, self.about, obs, noise)


def run_session(
    session: Any, about: dict[str, Any], obs: Observations, noise: Tensor | None = None
) -> Tensor:
    arrays = {}
    for name, port in about["inputs"].items():
        x: Any = noise if port["key"] is None else obs[port["key"]]
        x = x.movedim(-1, -3) if port["transpose"] else x
        x = x if port["divide"] == 1 else x / port["divide"]
        arrays[name] = x.reshape(len(x), *port["shape"]).cpu().numpy().astype(port["dtype"])
    outputs = [about["output"]]
    if not (size := about["batch_size"]):
        return torch.from_numpy(session.run(outputs, arrays)[0])
    # The graph takes one batch size only, so the last batch is filled up with repeated rows.
    n_rows, parts = len(next(iter(arrays.values()))), []
    for start in range(0, n_rows, size):
        rows = np.arange(start, start + size).clip(max=n_rows - 1)
        parts.append(session.run(outputs, {name: x[rows] for name, x in arrays.items()})[0])
    return torch.from_numpy(np.concatenate(parts)[:n_rows])
