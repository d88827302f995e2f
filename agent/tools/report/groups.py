"""Sorting runs: into sections that can be compared, and into groups that differ only in seed."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from .labels import KIND_KEYS, Group, as_text, label_groups, within
from .runs import FINISHED, Run

# Never settings: they say how a run was recorded, and change no score.
_RECORD_KEYS = (
    *("seed", "logdir", "run_id", "resume", "changes", "automatic", "format_version"),
    *("wandb", "wandb_id", "folder_id", "default_limits", "n_videos", "keep_checkpoints"),
    "overrides",
)
_CODE_KEYS = ("versions", "git_commit")
# Settings only in a sweep over them, since a cluster gives each seed whatever node is free.
_MACHINE_KEYS = ("device", "n_threads", "kernel", "env.n_workers", "ray.address")
# Meta-World and robosuite are each one environment with many tasks.
_TASK_KEYS = ("env.kwargs.task", "env.kwargs.env_name")


@dataclass
class Section:
    """One stage of work on one task."""

    title: str
    stage: str | None  # None for RL
    groups: list[Group]  # best first
    named: list[str]  # the keys of the settings that labels use
    unnamed: list[str]  # those of the other settings that differ
    notes: list[str]  # what differs besides settings


def make_sections(runs: list[Run], pool: list[str]) -> list[Section]:
    sorted_runs = defaultdict(list)
    for run in runs:
        if run.config:
            task = str(run.config.get("env.name") or "").rpartition(":")[2]
            task += "".join(f" {run.config[key]}" for key in _TASK_KEYS if key in run.config)
            sorted_runs[task, run.spec.stage or ""].append(run)
    return [_section(*names, members, pool) for names, members in sorted(sorted_runs.items())]


def _section(task: str, stage: str, runs: list[Run], pool: list[str]) -> Section:
    ignored = (*_RECORD_KEYS, *_CODE_KEYS, *pool)
    choices = _group(runs, ignored + _MACHINE_KEYS), _group(runs, ignored)
    groups = min(choices, key=lambda groups: sum(len(g.runs) for g in groups if g.repeat))
    _add_choices(groups, ignored)
    differing = _differing(groups)
    named = label_groups(groups, differing)
    groups.sort(key=_ranking, reverse=True)
    notes = []
    for key in dict.fromkeys(key for run in runs for key in run.config):
        values = dict.fromkeys(str(run.config[key]) for run in runs if key in run.config)
        if len(values) > 1 and key not in differing and within(key, _CODE_KEYS + _MACHINE_KEYS):
            notes.append(key if key == "git_commit" else f"{key} ({', '.join(values)})")
    title = ", ".join(filter(None, [task, stage])) or "no task"
    unnamed = [key for key in differing if key not in named]
    return Section(title, stage or None, groups, named, unnamed, notes)


def _group(runs: list[Run], ignored: tuple[str, ...]) -> list[Group]:
    groups: dict[tuple[str, int], Group] = {}
    seen: Counter[tuple[str, str]] = Counter()
    for run in runs:
        own_work = run.spec.schema.derived_keys
        settings = {key: x for key, x in run.config.items() if not within(key, ignored + own_work)}
        if earlier := _changed_on_resume(run, ignored):
            settings["changed_on_resume"] = earlier
        identity, repeat = as_text(settings), 0
        if run.status == FINISHED:  # one seed counted twice would narrow the interval
            seed = str(run.config.get("seeds") or run.config.get("seed"))
            repeat = seen[identity, seed]
            seen[identity, seed] += 1
        groups.setdefault((identity, repeat), Group(settings, repeat, [])).runs.append(run)
    return list(groups.values())


def _add_choices(groups: list[Group], ignored: tuple[str, ...]) -> None:
    """A choice such as `experiment=NAME` is no key of the config, and yet it is what was typed."""
    for key in dict.fromkeys(key for group in groups for key in group.runs[0].choices):
        for group in groups if not within(key, ignored) else ():
            group.settings[key] = group.runs[0].choices.get(key, "default")


def _changed_on_resume(run: Run, ignored: tuple[str, ...]) -> str:
    """The settings that config.yaml's values held for only a part of the run."""
    late = [change for change in run.config.get("changes") or [] if change.get("after_itr")]
    keys = {key for change in late for key in change if not within(key, ("after_itr", *ignored))}
    return " ".join(sorted(keys))


def _differing(groups: list[Group]) -> list[str]:
    """The keys that differ. One that another kind of job, policy or network lacks is not one."""

    def is_set(value: Any) -> bool:  # a key that a later release added is empty until it is used
        return value not in (None, [])

    families = defaultdict(list)
    for group in groups:
        families[as_text([group.settings.get(key) for key in KIND_KEYS])].append(group.settings)
    return [
        key
        for key in dict.fromkeys(key for group in groups for key in group.settings)
        if len({as_text(group.settings[key]) for group in groups if key in group.settings}) > 1
        or any(len({is_set(own.get(key)) for own in kin}) > 1 for kin in families.values())
    ]


def _ranking(group: Group) -> tuple[float, ...]:
    """By mean final score. Groups with none come last, by their latest evaluations."""
    scores = filter(None, (run.score("final") for run in group.finished))
    if finals := [(score["success"] or 0.0, score["return"]) for score in scores]:
        return (2, *map(fmean, zip(*finals, strict=True)))
    latest = [value for run in group.runs if (value := run.latest("eval/return")) is not None]
    return (1, fmean(latest)) if latest else (0,)
