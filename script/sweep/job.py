"""One job of a sweep, in whichever process the launcher gave it."""

import ctypes
import gc
import traceback
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, open_dict

from ...agent.jobs.table import JOBS
from ...agent.run.folder import RunFolder, try_to_write
from ...util.console import warn
from ...util.errors import RunError, UserError
from .. import dppo_run, launch
from ..compose import CONFIG_ERRORS, explain, typed_overrides
from .stopping import JoblibWorkers, run_preemptible


@dataclass
class SweepJob:
    """Hydra's task function. It is pickled for other processes, so it holds plain values."""

    ledger: Path  # where each job tells the sweep's own process how it went
    group: str
    pool: JoblibWorkers | None
    preemptible: bool  # submitit's
    raises: bool  # a search must hear of a failure, which a grid would stop at

    def __call__(self, composed: DictConfig) -> float | None:
        hydra = HydraConfig.get()
        folder, overrides = RunFolder(Path(hydra.runtime.output_dir)), typed_overrides()
        outcome: dict[str, Any] = {"overrides": [item.removeprefix("++") for item in overrides]}

        def run() -> dict[str, Any]:
            again, trains = self.preemptible or composed.get("resume") == "auto", _trains(composed)
            if again and not trains and folder.result.exists():
                return folder.read_result()
            with open_dict(composed):
                composed.logdir = str(folder.path)
                composed.resume = "auto" if again and trains else None
            if not folder.config.exists():
                folder.failure.unlink(missing_ok=True)  # from a try that never started
            return launch.run_composed(composed, str(hydra.job.config_name), overrides, self.group)

        try:
            if self.preemptible:
                outcome["score"] = score_of(run_preemptible(run))
            else:
                outcome["score"] = score_of(self.pool.run(run) if self.pool else run())
        except Exception as error:
            outcome |= _failure(error, str(hydra.job.config_name))
            warn(f"Job {hydra.job.num} failed: {outcome['error']}")
            _mark_failed(folder, {name: outcome[name] for name in ("error", "overrides")})
        _free_memory()
        try_to_write(self.ledger / f"{hydra.job.num}.json", outcome)
        if "error" in outcome and self.raises:
            raise RunError(outcome["error"])
        return outcome.get("score")


def score_of(result: dict[str, Any]) -> float | None:
    """What a search maximises: success, else return, else minus the held-out loss."""
    score = result.get("final") or result
    for name in ("success", "return"):
        if score.get(name) is not None:
            return float(score[name])
    return None if result.get("val_loss") is None else -float(result["val_loss"])


def _free_memory() -> None:
    """Collect the agent's reference cycles, and have glibc return the fragmented memory."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _trains(composed: DictConfig) -> bool:
    job = dppo_run.job_of(composed) if dppo_run.is_dppo(composed) else composed.get("job")
    return job in JOBS and JOBS[job].trains


def _mark_failed(folder: RunFolder, record: dict[str, Any]) -> None:
    """Unless the run has said how it ended, or another process is running it."""
    with suppress(UserError), folder.locked() if folder.config.exists() else nullcontext():
        if not (folder.failure.exists() or folder.result.exists()):
            try_to_write(folder.failure, record)


def _failure(error: Exception, job: str) -> dict[str, Any]:
    if isinstance(error, CONFIG_ERRORS):
        error = explain(error, job)
    if isinstance(error, UserError | RunError):
        return {"error": str(error), "mistake": isinstance(error, UserError)}
    traceback.print_exception(error)
    return {"error": repr(error), "mistake": False}
