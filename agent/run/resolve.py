"""From a composed config to a checked one, filled in from the checkpoint or the simulator."""

from dataclasses import asdict, replace
from pathlib import Path

from ...cfg import shipped_options
from ...util.errors import UserError
from ...util.schema import Raw, flatten, parse
from ..dataset.paths import check_exist
from .config import DataConfig, JobConfig, JobSpec
from .folder import check_unused
from .inherit import ARCHITECTURE_SECTIONS, Recompose, inherit, inherit_again, inherit_each
from .open_keys import leave_open, with_room_to_execute
from .resume import refuse_what_cannot_change, run_to_resume, stored_config, with_typed_keys
from .task import complete_task, names_task, refuse_function
from .upgrade import keep_data_as_it_was, keep_numbers_for_auto


def resolve(spec: JobSpec, raw: Raw, recompose: Recompose, typed: set[str]) -> JobConfig:
    """`typed` are the keys on the command line, which a checkpoint never overrules."""
    if raw.get("resume") is not None and not spec.trains:
        raise UserError(f"{raw['job']} does not train, so it has nothing to resume. Leave it out.")
    folder = run_to_resume(raw, typed)
    if folder is None:
        return _complete(spec, raw, recompose, typed)
    record = folder.read_config()
    stored = stored_config(record, raw["job"], spec.schema)
    here = {"logdir": str(folder.path), "resume": raw["resume"]}
    if raw["resume"] == "auto" or "experiment" in typed:  # the whole command was given again
        cfg = replace(_complete(spec, raw, recompose, typed, stored, folder.last.exists()), **here)
    else:
        refuse_function(stored["env"].get("_target_"), trusted="env._target_" in typed)
        cfg = _checked(spec, {**with_typed_keys(stored, raw, typed), **here})
    refuse_what_cannot_change(record, cfg)
    return cfg


def _complete(
    spec: JobSpec,
    raw: Raw,
    recompose: Recompose,
    typed: set[str],
    stored: Raw | None = None,
    saved: bool = False,
) -> JobConfig:
    """`stored` is the config of a run that continues. Once it has `saved`, it needs no base."""
    source = raw.get(spec.inherits or "")
    if spec.schema.pretraining_section and source is None:
        raw = with_room_to_execute(raw)
    has_kind = not isinstance(raw.get("policy"), dict) or "kind" in raw["policy"]
    chooses_head = spec.head_from_task and source is None and not has_kind
    # Everything that can be judged without torch or a simulator goes first.
    later = ARCHITECTURE_SECTIONS if source is not None or chooses_head else ()
    known = {name: x for name, x in raw.items() if name not in later or not isinstance(x, dict)}
    early, kept = parse(spec.schema, known), _kept_policy_keys(stored, raw)
    _check_paths(spec, early, needless=spec.inherits if saved else None)
    logdir, source = Path(early.logdir).expanduser(), vars(early).get(spec.inherits or "")
    if stored is None:
        for path in source if isinstance(source, list) else [source]:
            check_unused(logdir, spec.outputs, needed=path)
    if source and stored and saved:
        raw = inherit_again(spec, raw, stored, recompose, typed)
    elif isinstance(source, list):
        raw = inherit_each(spec, raw, source, recompose, typed)
    elif source:
        raw = inherit(spec, raw, source, recompose, typed)
    if spec.needs_task and not names_task(raw["env"]):
        raise UserError(
            f"{early.job} needs a task. Add task=NAME ({', '.join(shipped_options('task'))}), "
            "with env.name=ID for task=gym."
        )
    if chooses_head:
        raw = recompose([f"policy={'categorical' if _is_discrete(early) else 'gaussian'}"])
    if not source:
        raw = spec.schema.with_policy_defaults(raw, None)
    if section := spec.schema.pretraining_section:
        raw = leave_open(raw, section, stored)
    if kept and raw["policy"].get("kind") == kept["kind"]:
        raw["policy"].update(kept)
    if stored:
        keep_numbers_for_auto(stored, raw, typed)
    if stored and "dataset" in stored:
        keep_data_as_it_was(stored["dataset"], raw["dataset"], typed)
    return _checked(spec, {**raw, "logdir": str(logdir), "resume": early.resume})


def _is_discrete(cfg: JobConfig) -> bool:
    from ..env.make import describe_env  # late, since gymnasium is slow to import

    if not cfg.device.startswith("cuda:"):
        return describe_env(cfg.env).n_choices is not None
    import torch

    from ...util.device import choose_device

    with torch.cuda.device(choose_device(cfg.device)):  # the job keeps a batched simulator
        return describe_env(cfg.env).n_choices is not None


def _kept_policy_keys(stored: Raw | None, asked: Raw) -> Raw:
    """A run's kind of policy, and its own values where an earlier release had other defaults."""
    if not stored or "policy" not in stored:
        return {}
    names = {"kind"} | ({"ddim_spacing", "noise_std"} - set(asked["policy"]))
    return {name: value for name, value in stored["policy"].items() if name in names}


def _checked(spec: JobSpec, raw: Raw) -> JobConfig:
    cfg = parse(spec.schema, raw)
    if isinstance(cfg, DataConfig):
        cfg = replace(cfg, env=complete_task(cfg.env, cfg.dataset))
    cfg.check_combination()
    return cfg


def _check_paths(spec: JobSpec, cfg: JobConfig, needless: str | None) -> None:
    values = dict(flatten(asdict(cfg)))
    for name in filter(None, [*spec.paths, "dataset.path", spec.inherits]):
        value = values.get(name)
        if value is None and name in spec.paths:
            raise UserError(f"{cfg.job} needs {name}. Add {name}=PATH, or see --help.")
        if name == "dataset.path" and value is not None:
            check_exist(value)
        elif value is not None and name != needless:
            for path in value if isinstance(value, list) else [value]:
                if not Path(path).expanduser().exists():
                    where = f"Check the path, from {Path.cwd()}."
                    raise UserError(f"{name}={path} does not exist. {where}")
    if not spec.inherits and values.get("base_policy_path"):
        raise UserError(f"{cfg.job} takes no base_policy_path. Use `policytune finetune`.")
