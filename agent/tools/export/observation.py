"""One real observation for the exported example: from the task, or from the demonstrations."""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ....model.spaces import Spaces
from ....util.checkpoint import find_checkpoint, read_robot_checkpoint
from ....util.errors import UserError
from ....util.schema import Raw, parse
from ...dataset.config import DatasetConfig
from ...dataset.images import LazyImages
from ...dataset.load import load
from ...dataset.read import open_dataset
from ...dataset.source import Span
from ...env.base import Arrays, View
from ...env.config import EnvConfig
from ...env.make import make_env, task_spec
from ...env.single import SingleEnv
from ...env.watchdog import SimulatorTimeout, Watchdog
from ...run.folder import RunFolder
from ...run.task import inherit_task


class Observation(NamedTuple):
    arrays: Arrays  # as `load_policy(...).act` takes them
    origin: str


def first_observation(checkpoint: Path, spaces: Spaces) -> Observation | None:
    """How an episode begins, or None if neither the simulator nor the data is at hand."""
    sources: list[Callable[[Path, Spaces], Observation | None]] = [_from_task, _from_dataset]
    for source in sources:
        # An export needs neither, so no fault of theirs may end it.
        with suppress(Exception, SimulatorTimeout):
            found = source(checkpoint, spaces)
            if found and all(list(found.arrays[key].shape) == x for key, x in spaces.obs.items()):
                arrays = {key: _as_given(found.arrays[key], key, spaces) for key in spaces.obs}
                return Observation(arrays, found.origin)
    return None


def _from_task(checkpoint: Path, spaces: Spaces) -> Observation | None:
    # A reset may move a real robot. Only a task that ran in several copies is surely a simulator.
    if _run_config(checkpoint)["env"]["n_envs"] == 1:
        return None
    task = inherit_task(read_robot_checkpoint(checkpoint)["env"], asdict(EnvConfig()), set())
    if task is None:
        return None
    cfg = parse(EnvConfig, task)
    with Watchdog(cfg.step_timeout).watching(), closing(make_env(cfg, task_spec(cfg))) as env:
        single = SingleEnv(env, cfg, View(list(spaces.obs), 1))
        single.reset(seed=0)
        return Observation(single.history[-1], str(cfg.name))


def _from_dataset(checkpoint: Path, spaces: Spaces) -> Observation | None:
    run = _run_config(checkpoint)
    if not run.get("dataset", {}).get("path") and run.get("base_policy_path"):
        run = _run_config(find_checkpoint(run["base_policy_path"]))
    if not run.get("dataset", {}).get("path"):
        return None
    cfg = replace(parse(DatasetConfig, run["dataset"]), episodes=1, weights=None)
    with open_dataset(cfg.path, run.get("normalization_path")) as source:
        episodes = load(source, cfg, list(spaces.obs), spaces)
        start = [Span(episodes.places[0], 0, 1)]
        arrays = {
            key: (steps.read(start) if isinstance(steps, LazyImages) else steps)[0]
            for key, steps in episodes.obs.items()
        }
    return Observation(arrays, str(cfg.path))


def _run_config(checkpoint: Path) -> Raw:
    if checkpoint.absolute().parent.name != "checkpoint":
        raise UserError(f"{checkpoint} is not in a run folder.")
    return RunFolder(checkpoint.absolute().parents[1]).read_config()


def _as_given(array: np.ndarray, key: str, spaces: Spaces) -> np.ndarray:
    """A discrete observation goes back from its one-hot parts to their values."""
    if not (parts := spaces.one_hot.get(key)):
        return array
    hot = np.split(array, np.cumsum([count for _, count in parts])[:-1])
    return np.array([first + part.argmax() for (first, _), part in zip(parts, hot, strict=True)])
