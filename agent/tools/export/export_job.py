"""The export job: write a policy as one graph, and check it against `load_policy`."""

import json
import logging
import shlex
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ....util.checkpoint import find_checkpoint
from ....util.console import say, warn
from ...jobs.tool_configs import ExportConfig
from ...policies.deploy import load_policy
from ...policies.policy_file import read_actor
from ...run.torch_job import TorchJob
from .formats import FORMATS, Runner, import_onnx
from .graph import Planner
from .observation import first_observation

FORMAT_VERSION = 1  # of policy.json

_TOLERANCE = 1e-4
_CHECKED_BATCHES = (1, 7)


class ExportJob(TorchJob):
    cfg: ExportConfig

    def __init__(self, cfg: ExportConfig) -> None:
        super().__init__(cfg)
        self.checkpoint = find_checkpoint(str(cfg.checkpoint))
        self.planner = Planner(read_actor(self.checkpoint))
        self.reference = load_policy(self.checkpoint)
        self.file = f"policy.{cfg.format}"
        if cfg.format == "onnx":
            import_onnx()

    def run(self) -> dict[str, Any]:
        (save, reopen), folder = FORMATS[self.cfg.format], self.folder.path
        say(f"Tracing {self.checkpoint}")
        with tempfile.TemporaryDirectory() as scratch, _quiet_exporters():
            path = Path(scratch, self.file)
            save(self.planner, self.planner.trace(), path)
            error = self._largest_error(reopen(path, self.n_cores))
            self.create_folder()
            for written in path.parent.iterdir():  # ONNX keeps weights past 2 GB in a second file
                shutil.move(written, folder / written.name)
        about = self._description()
        (folder / "policy.json").write_text(json.dumps(about, indent=2) + "\n", encoding="utf-8")
        result = {"file": str(folder / self.file), "max_error": error}
        self.folder.write_result(result)
        for port in [*about["inputs"], about["output"]]:
            say(f"  {port['name']}: {port['dtype']} [{', '.join(map(str, port['shape']))}]")
        say(f"Wrote {result['file']}. Its actions differ from the policy's by {error:.1e} at most.")
        if not error <= _TOLERANCE:
            warn(f"That is over {_TOLERANCE}. Compare both policies on your own observations.")
        if self.cfg.format == "onnx":
            self._write_example()
        return result

    def _write_example(self) -> None:
        folder = self.folder.path
        example = shutil.copyfile(Path(__file__).with_name("example.py"), folder / "example.py")
        if first := first_observation(self.checkpoint, self.planner.policy.spaces):
            ports = [port for port in self.planner.inputs if port.key is not None]
            arrays: Any = {port.name: first.arrays[str(port.key)] for port in ports}
            np.savez(folder / "observation.npz", **arrays)
            say(f"Wrote {folder / 'observation.npz'}, a sample input from {first.origin}.")
        else:
            say("With no simulator or dataset to take an observation from, the example only loads.")
        say(f"To run it with only onnxruntime and numpy: python {shlex.quote(str(example))}")

    def _largest_error(self, exported: Runner) -> float:
        """On random inputs, in the actions' units, or as a share of an action larger than 1."""
        errors = []
        for rows in _CHECKED_BATCHES:
            arrays = [tensor.numpy() for tensor in self.planner.sample_inputs(rows)]
            obs = {port.key: array for port, array in zip(self.planner.inputs, arrays, strict=True)}
            noise = obs.pop(None, None)
            wanted = self.reference.plan(obs, noise)
            errors.append((abs(exported(*arrays) - wanted) / np.maximum(abs(wanted), 1)).max())
        return float(np.max(errors))

    def _description(self) -> dict[str, Any]:
        policy = self.planner.policy
        return {
            "format_version": FORMAT_VERSION,
            "file": self.file,
            "policy": policy.settings.kind,
            "inputs": [port.describe() for port in self.planner.inputs],
            "output": self.planner.output.describe(),
            "cond_steps": policy.settings.cond_steps,
            "act_steps": policy.settings.executed,
            "action_shape": policy.spaces.action_shape,
            **({"tasks": policy.spaces.tasks} if policy.spaces.tasks else {}),
        }


@contextmanager
def _quiet_exporters() -> Iterator[None]:
    """The exporters talk of their own deprecations, and of torchvision, which we do not use."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
