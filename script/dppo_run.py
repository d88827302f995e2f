"""Running a DPPO YAML: its translation, and the conversion of its starting checkpoint."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from ..agent.jobs.table import JOBS
from ..agent.run.default_limits import limits, settle_budgets
from ..agent.run.folder import RunFolder, check_unused
from ..agent.run.resume import stored_config
from ..agent.tools.dppo.dppo_file import DPPOFile, Keys
from ..agent.tools.dppo.dppo_job import job_name, translate
from ..agent.tools.dppo.dppo_task import normalization_key
from ..util.checkpoint import read_tensors
from ..util.console import say, warn
from ..util.errors import UserError
from ..util.schema import parse
from .compose import compose, own_hydra

# DPPO's files leave Hydra to write into the run folder before anything has been checked.
HYDRA_OVERRIDES = (
    "hydra.run.dir=.",
    "hydra.output_subdir=null",
    "hydra/job_logging=none",
    "hydra.hydra_logging.root.level=WARNING",
    "++hydra.hydra_logging.loggers.hydra.level=INFO",
    "++hydra.hydra_logging.loggers.hydra_plugins.level=INFO",
)


def is_dppo(composed: DictConfig) -> bool:
    keys = set(composed.keys())
    return "job" not in keys and {"_target_", "model"} <= keys


def job_of(composed: DictConfig) -> str:
    return job_name(_file(composed, "config"))


def logdir_of(composed: DictConfig, name: str) -> str:
    return str(_file(composed, name).get("logdir", None) or _defaults("finetune")["logdir"])


def _file(composed: DictConfig, name: str) -> DPPOFile:
    content = cast(Keys, OmegaConf.to_container(composed))
    sources = HydraConfig.get().runtime.config_sources if HydraConfig.initialized() else []
    folders = [Path(source.path) for source in sources if source.schema == "file"]
    return DPPOFile(content, name.removesuffix(".yaml") + ".yaml", folders)


@contextmanager
def translated(composed: DictConfig, name: str) -> Iterator[Keys]:
    """Our config for DPPO's. Unless the run starts, nothing stays written."""
    dppo = _file(composed, name)
    raw = job_config(dppo)
    spec = JOBS[raw["job"]]
    if (key := spec.inherits) is None or key not in spec.paths:  # DPPO clones from scratch
        yield raw
        return
    cfg = parse(spec.schema, raw)
    folder = RunFolder(Path(cfg.logdir).expanduser())
    named = dppo.get(_base_key(dppo), None)
    if cfg.resume and folder.last.exists() and named and not Path(str(named)).expanduser().exists():
        record = stored_config(folder.read_config(), raw["job"], spec.schema)
        settings = record["policy"] | raw["policy"]
        if record["policy"].get("noise_std") is None:  # the base had learned its own
            settings["noise_std"] = None
        yield {**raw, key: record[key], "policy": settings}
        return
    from_scratch = spec.trains and dppo.get(_base_key(dppo), None) is None
    base = None if from_scratch else _existing(dppo, _base_key(dppo), "base_policy_path")
    if not (cfg.resume and folder.config.exists()):
        check_unused(folder.path)

    # Late, so that a mistake in the config is reported without importing torch.
    from ..agent.policies.policy_file import save_policy
    from ..agent.tools.dppo.dppo_weights import latest_state

    state = base and latest_state(base)
    if base and (state is None or read_tensors(state).get("format") == "policytune"):
        yield {**raw, key: str(base)}
        return
    scaling = _existing(dppo, normalization_key(dppo), "normalization_path")
    policy = _convert(dppo, cfg, state, scaling)
    # Named by its sources, so that a resumed run notices when they have changed.
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in (state, scaling) if path))
    file = folder.path / f"base_{digest.hexdigest()[:8]}.pt"
    new = [path for path in (file, *file.parents) if not path.exists()]
    try:
        if new:
            save_policy(file, policy, cfg.env)
        yield {**raw, key: str(file), "policy": asdict(policy.settings)}
    finally:
        if not (folder.config.exists() and file.name.encode() in folder.config.read_bytes()):
            for path in new:
                with suppress(OSError):
                    path.unlink() if path == file else path.rmdir()


def job_config(dppo: DPPOFile) -> Keys:
    """The translation over the job's plain defaults. No task's or policy's tuning applies."""
    keys = translate(dppo)
    if (resume := keys.get("resume")) not in (None, "auto"):
        RunFolder(Path(str(resume)).expanduser()).read_config()
        keys |= {"logdir": resume, "resume": "auto"}  # the YAML's logdir is new each second
    elif dppo.written("logdir"):
        keys["logdir"] = dppo.get("logdir")
    defaults = _defaults(keys["job"])
    merged = _merged(defaults, keys)
    standing = limits(merged).keys() - limits(keys).keys()
    return settle_budgets(merged, [name for name in defaults["default_limits"] if name in standing])


def _defaults(job: str) -> Keys:
    """With a value for each key that would otherwise be left to the policy or the data."""
    with own_hydra(job):
        raw = compose(job, [])
    usual = asdict(JOBS[job].schema())
    if JOBS[job].schema.pretraining_section:
        raw["left_open"] = []
    return raw | {name: usual[name] | raw[name] for name in ("train", "objective") if name in raw}


def _merged(defaults: Any, keys: Any) -> Any:
    if not (isinstance(defaults, dict) and isinstance(keys, dict)):
        return keys
    return defaults | {name: _merged(defaults.get(name), value) for name, value in keys.items()}


def _base_key(dppo: DPPOFile) -> str:
    return "model.network_path" if dppo.written("model.network_path") else "base_policy_path"


def _existing(dppo: DPPOFile, key: str, usual_key: str) -> Path:
    if (value := dppo.get(key, None)) is None:
        raise UserError(f"{dppo.name} needs {usual_key}. Add {usual_key}=PATH.")
    if not (path := Path(str(value)).expanduser()).exists():
        raise UserError(
            f"{usual_key}={value} does not exist. DPPO would download it, and policytune does "
            f"not: fetch it, or add {usual_key}=PATH."
        )
    return path


def _convert(dppo: DPPOFile, cfg: Any, state: Path | None, scaling: Path) -> Any:
    from ..agent.env.make import describe_env
    from ..agent.tools.dppo.dppo_weights import load_weights, new_policy

    policy = new_policy(dppo, cfg, scaling, cfg.seed)
    policy.spaces.check_fits(describe_env(cfg.env), f"The policy of {dppo.name}", cfg.env.name)
    if state is None:
        say(f"note: {dppo.name} names no base_policy_path, so PPO starts from random weights.")
    elif load_weights(policy, state, dppo.name):
        if not policy.finetuned:
            warn(f"ft_denoising_steps=0 leaves out the fine-tuned weights of {state}.")
        elif JOBS[cfg.job].trains:
            warn(f"The critic of {state} is not loaded. Consider train.n_critic_warmup_itr=2.")
    return policy
