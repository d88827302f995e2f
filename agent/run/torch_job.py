"""A job that computes with torch: its device, its threads and its matrix kernel."""

from abc import ABCMeta
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar

import torch

from ...model.imported.policy import imported_models
from ...model.network.linear import choose_kernel, use_kernel
from ...model.policy.base import Policy
from ...model.residual import ResidualPolicy
from ...util.console import say, warn
from ...util.cpu import usable_cores
from ...util.device import choose_device, describe_device, unused_gpu
from ...util.precision import without_tf32
from .config import JobConfig
from .job import Job

# Our matrices are too small to feed more; further cores still serve the simulator.
_MOST_TORCH_THREADS = 8
# Below this many weights, waking a second thread costs more than it saves.
_TINY_NETWORK = 20_000

_within_job = ContextVar("within_job", default=False)


@contextmanager
def _computing_on(device: torch.device) -> Iterator[None]:
    """TF32 is off, and a bare "cuda" in the user's simulator or network means this GPU."""
    with without_tf32(), torch.cuda.device(device) if device.type == "cuda" else nullcontext():
        yield


class _BuiltOnItsDevice(ABCMeta):
    """Constructors open simulators and try networks, and so need the settings that `run` has."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        asked = (cfg.device for cfg in (*args, *kwargs.values()) if isinstance(cfg, JobConfig))
        with _computing_on(choose_device(next(asked, "cpu"))):
            return super().__call__(*args, **kwargs)


class TorchJob(Job, metaclass=_BuiltOnItsDevice):
    def __init__(self, cfg: JobConfig, settings: type | None = None) -> None:
        super().__init__(cfg, settings)
        self.device = self.base_device = choose_device(cfg.device)
        if cfg.base_device:
            self.base_device = choose_device(cfg.base_device, "base_device")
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
        device = str(self.device) if self.asked.device == "auto" else self.asked.device
        chosen = {"device": device, "n_threads": self.n_cores, "kernel": self.kernel}
        automatic = [name for name in chosen if config[name] in ("auto", None)]
        return {**config, **chosen, "automatic": automatic}


JobT = TypeVar("JobT", bound=TorchJob)
Run = Callable[[JobT], dict[str, Any]]


def on_its_device(run: Run[JobT]) -> Run[JobT]:
    """For a job's `run`: say which device it uses, and set torch up for that until it ends."""

    @wraps(run)
    def placed(job: JobT) -> dict[str, Any]:
        if not _within_job.get():  # a stage of another job has nothing new to say
            _announce(job)
        token = _within_job.set(True)
        try:
            with _computing_on(job.device):
                return run(job)
        finally:
            _within_job.reset(token)

    return placed


def _announce(job: TorchJob) -> None:
    line = f"device: {describe_device(job.device)}"
    if job.base_device != job.device:
        line += f", and {describe_device(job.base_device)} for an imported model"
    say(line)
    if job.cfg.device == "auto" and job.device.type == "cpu" and (reason := unused_gpu()):
        warn(reason)
