"""What every job shares: the device, the threads and the run folder."""

import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from ..model.network.linear import choose_kernel, use_kernel
from ..model.policy.base import Policy
from ..util.console import say
from ..util.cpu import usable_cores
from ..util.errors import UserError
from .config.common import JobConfig
from .config.overrides import as_override
from .run_folder import RunFolder

# Our matrices are too small to feed more; further cores still serve the simulator.
_MOST_TORCH_THREADS = 8
# Below this many weights, waking a second thread costs more than it saves.
_TINY_NETWORK = 20_000


class Job:
    """The constructor checks the input and writes nothing. `run` does the work."""

    def __init__(self, cfg: JobConfig) -> None:
        self.cfg = self.asked = cfg  # a job may settle `auto` keys in a copy of its own
        self.folder = RunFolder(Path(cfg.logdir))
        self.device = _device(cfg.device)
        self.n_cores = cfg.n_threads or usable_cores()
        torch.set_num_threads(cfg.n_threads or min(self.n_cores, _MOST_TORCH_THREADS))
        self.kernel = choose_kernel(cfg.kernel)

    def run(self) -> dict[str, Any]:
        """Do the job, and return what it wrote to result.json."""
        raise NotImplementedError

    def place(self, module: torch.nn.Module) -> None:
        """Put a module on this job's device and matrix kernel."""
        use_kernel(module.to(self.device), self.kernel)

    def fit_threads_to(self, policy: Policy) -> None:
        size = sum(parameter.numel() for parameter in policy.parameters())
        if self.cfg.n_threads is None and size < _TINY_NETWORK and not policy.spaces.images:
            torch.set_num_threads(1)

    def create_folder(self) -> dict[str, Any]:
        """Write config.yaml, with each automatic choice as it was made."""
        return self.folder.create(self.config_record())

    def config_record(self) -> dict[str, Any]:
        config = asdict(self.asked)
        chosen = {"device": str(self.device), "n_threads": self.n_cores, "kernel": self.kernel}
        automatic = [name for name in chosen if config[name] in ("auto", None)]
        return {**config, **chosen, "automatic": automatic}

    def resume_hint(self) -> str:
        return f"To continue: {command(self.cfg.job, resume=self.folder.path)}"

    def suggest_next(self, job: str, *extra: str, **paths: Path) -> None:
        say(f"Next: {command(job, *extra, **paths)}")


def command(job: str, *extra: str, **paths: Path) -> str:
    """What to type, in the way that this program was started."""
    script = sys.argv[0]
    program = ["python", script] if script.endswith("script/run.py") else ["policytune"]
    overrides = [f"{name}={as_override(str(path))}" for name, path in paths.items()]
    return shlex.join([*program, f"--config-name={job}", *overrides, *extra])


def _device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(
            f"device={name}, but torch sees {torch.cuda.device_count()} GPUs. Use device=auto."
        )
    return device
