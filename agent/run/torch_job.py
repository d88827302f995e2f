"""A job that computes with torch: its device, its threads and its matrix kernel."""

from typing import Any

import torch

from ...model.imported.policy import imported_models
from ...model.network.linear import choose_kernel, use_kernel
from ...model.policy.base import Policy
from ...model.residual import ResidualPolicy
from ...util.cpu import usable_cores
from ...util.errors import UserError
from .config import JobConfig
from .job import Job

# Our matrices are too small to feed more; further cores still serve the simulator.
_MOST_TORCH_THREADS = 8
# Below this many weights, waking a second thread costs more than it saves.
_TINY_NETWORK = 20_000


class TorchJob(Job):
    def __init__(self, cfg: JobConfig, settings: type | None = None) -> None:
        super().__init__(cfg, settings)
        self.device = _device(cfg.device, "device")
        self.base_device = _device(cfg.base_device or cfg.device, "base_device")
        self.n_cores = cfg.n_threads or usable_cores()
        torch.set_num_threads(cfg.n_threads or min(self.n_cores, _MOST_TORCH_THREADS))
        self.kernel = choose_kernel(cfg.kernel)

    def place(self, module: torch.nn.Module) -> None:
        """Put a module on this job's device and matrix kernel."""
        for frozen in imported_models(module):
            frozen.to(self.base_device, pin=True)
        use_kernel(module.to(self.device), self.kernel)

    def fit_threads_to(self, policy: Policy | ResidualPolicy) -> None:
        size = sum(parameter.numel() for parameter in policy.parameters())
        size += sum(frozen.n_bytes // 4 for frozen in imported_models(policy))
        if self.cfg.n_threads is None and size < _TINY_NETWORK and not policy.spaces.images:
            torch.set_num_threads(1)

    def config_record(self) -> dict[str, Any]:
        config = super().config_record()
        chosen = {"device": str(self.device), "n_threads": self.n_cores, "kernel": self.kernel}
        automatic = [name for name in chosen if config[name] in ("auto", None)]
        return {**config, **chosen, "automatic": automatic}


def _device(name: str, key: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(
            f"{key}={name}, but torch sees {torch.cuda.device_count()} GPUs. Use {key}=auto."
        )
    return device
