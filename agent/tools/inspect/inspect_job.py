"""The inspect job: will this data, task and policy work together?"""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ....model.spaces import Spaces
from ....util.console import say
from ....util.errors import UserError
from ...dataset.cleaning.clean import clean
from ...dataset.episodes import Episodes
from ...dataset.load import load
from ...dataset.read import open_dataset
from ...dataset.source import Source
from ...env.make import describe_env
from ...jobs.tool_configs import InspectConfig
from ...policies.policy_file import read_policy
from ...run.job import command
from ...run.overrides import as_override
from ...run.torch_job import TorchJob, on_its_device
from . import starter
from .contents import check_contents, scaling_of, summarise
from .fit import Fit, check_fit, first_frames
from .known_tasks import shipped_task
from .plots import draw_all
from .pretraining import check_pretraining
from .rehearsal import rehearse
from .states import States, number_keys

_UNCHECKED = "Without a replay, it was not checked that each observation precedes its action."


@dataclass
class _Look:
    """What is kept of a dataset, to be written once nothing can be refused any more."""

    episodes: Episodes
    fit: Fit
    frames: dict[str, np.ndarray]
    draft: str


class InspectJob(TorchJob):
    cfg: InspectConfig

    @on_its_device
    def run(self) -> dict[str, Any]:
        cfg = self.cfg
        self.task = describe_env(cfg.env) if cfg.env.name else None
        self.findings: list[str] = []
        self.result: dict[str, Any] = {"dataset": None}
        look = None
        if cfg.dataset.path:
            with open_dataset(cfg.dataset.path, cfg.normalization_path) as source:
                look = self._look_at(source)
        if cfg.checkpoint:
            self._try_checkpoint(look)
        self.create_folder()
        self.result["findings"] = self.findings
        self.folder.write_result(self.result)
        unsure = not self.findings and self.result.get("replay_error", 0) is None
        caveat = f".\n{_UNCHECKED}" if unsure else ""
        say(f"\nFindings: {len(self.findings) or 'none'}{caveat}")
        for finding in self.findings:
            say(f"- {finding}")
        if look:
            self._write(look)
        say(f"Wrote {self.folder.path / 'result.json'}")
        return self.result

    def _look_at(self, source: Source) -> _Look:
        cfg, task = self.cfg, self.task
        episodes = load(source, cfg.dataset, cfg.policy.obs_keys, task)
        self.result["dataset"] = summarise(source, episodes)
        states = States(episodes, number_keys(episodes))
        self.findings += check_contents(source, episodes, states, cfg.policy)
        self.findings += filter(None, [source.objection])
        cleaning = clean(episodes, cfg.dataset.clean)
        spaces, refusals = check_pretraining(cfg, episodes, task, cleaning)
        self.findings += refusals
        self.result["cleaning"] = cleaning.describe(spaces)
        for sentence in self.result["cleaning"]:
            say(f"  when pretraining: {sentence}")
        if task:
            fit = check_fit(source, episodes, cleaning.kept, cfg.env, task, cfg.seed)
            self.findings += fit.findings
            self.result["replay_error"] = fit.replay_error
            fit.states = fit.states if fit.resets else states
        else:
            fit = Fit(states)
            self._without_task(source, episodes, states)
        cameras = episodes.spaces(False).images
        shown = fit.shown or list(range(min(4, len(episodes.lengths))))
        # The draft covers the keys that this task lacks, too.
        first = replace(cfg.dataset, episodes=[source.numbers[episodes.places[0]]])
        keys = episodes.spaces(False)
        if task:
            with suppress(UserError):  # one of those is damaged, which this task need not mind
                keys = load(source, first, cfg.policy.obs_keys).spaces(False)
        draft = starter.draft_task(keys, cfg.env, source.env_name)
        return _Look(episodes, fit, first_frames(episodes, cameras, shown), draft)

    def _without_task(self, source: Source, episodes: Episodes, states: States) -> None:
        if not source.objection and (mark := scaling_of(states)):
            self.findings.append(
                f"The observations look already scaled: every dimension {mark}. Unless your "
                "simulator gives them so too, give the data in raw units."
            )
        if episodes.actions.dtype.kind == "i" and not self.cfg.policy.discrete:
            self.findings.append(
                "The actions are whole numbers. If they are choices, pretrain with "
                "policy=categorical."
            )
        known = shipped_task(source, list(episodes.obs))
        say(f"  Add task={known or 'NAME'} to check the data against its simulator.")

    def _try_checkpoint(self, look: _Look | None) -> None:
        cfg = self.cfg
        spaces: Spaces = read_policy(str(cfg.checkpoint)).spaces
        if look and self.task is None:
            data = look.episodes.spaces(spaces.n_choices is not None)
            self._fits(spaces, data, "the dataset")
        if self.task is None:
            self.findings.append(
                f"{cfg.checkpoint} has no task, so it cannot be scored or fine-tuned as it is. "
                "Add task=NAME, or task=gym env.name=ID."
            )
        elif self._fits(spaces, self.task, str(cfg.env.name)):
            entries, findings = rehearse(cfg)
            self.result |= entries
            self.findings += findings

    def _fits(self, policy: Spaces, other: Spaces, name: str) -> bool:
        if problem := policy.mismatch(other):
            self.findings.append(
                f"The policy {self.cfg.checkpoint} does not fit {name}: {problem}. Choose the "
                "one that it was trained for."
            )
        return not problem

    def _write(self, look: _Look) -> None:
        folder = self.folder.path
        plots = draw_all(folder, look.episodes, look.fit, self.task, look.frames)
        say("\nPlots: " + ", ".join(map(str, plots)))
        draft = folder / "task" / f"{starter.NAME}.yaml"
        draft.parent.mkdir(exist_ok=True)
        draft.write_text(look.draft, encoding="utf-8")
        path = f"dataset.path={as_override(self.cfg.dataset.path)}"
        use = command("inspect", f"--config-dir={folder}", f"task={starter.NAME}", path)
        say(f"Saved your env.* settings to {draft}. To avoid typing them again:\n  {use}")
