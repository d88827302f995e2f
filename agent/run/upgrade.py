"""Bringing what a run of format version 1 stored to today's form."""

from ...util.schema import AUTO, Raw
from ..dataset.cleaning.config import NO_CLEANING
from .default_limits import limits, settle_budgets

# Its config.yaml has no `default_limits`, so its defaults are known by value.
_FIRST_DEFAULTS = {
    "quickstart": {"train.n_train_itr": [60], "pretrain.n_batches": [3000, 40000]},
    "pretrain": {"train.n_batches": [8000, 40000]},
    "finetune": {"train.n_train_itr": [2000]},
    "ppo": {"train.n_train_itr": [500]},
    "appo": {"train.n_train_itr": [60]},
    "rlhf": {"train.n_train_itr": [30]},
}


def upgrade_config(record: Raw) -> Raw:
    """A config.yaml. It named our own classes, by paths that may have changed."""
    known = _FIRST_DEFAULTS.get(str(record["job"]), {})
    defaults = [name for name, value in limits(record).items() if value in known.get(name, ())]
    ours = str(record.get("_target_")).startswith("policytune.agent.")
    if "dataset" in record:
        as_it_was = {"clean": dict(NO_CLEANING), "task": "any"}  # uncleaned, with tasks pooled
        record = {**record, "dataset": {**record["dataset"], **as_it_was}}
    return settle_budgets({**record, "_target_": None} if ours else record, defaults)


def keep_data_as_it_was(stored: Raw, asked: Raw, typed: set[str]) -> None:
    """For a command that is given again, and means more today than when its run began.

    Both are `dataset` sections, and `asked` is changed.
    """
    for name, is_on in stored.get("clean", {}).items():
        if not is_on and f"dataset.clean.{name}" not in typed:
            asked["clean"][name] = False
    if stored.get("task") == "any" and "dataset.task" not in typed:
        asked["task"] = "any"


def keep_numbers_for_auto(stored: Raw, asked: Raw, typed: set[str]) -> None:
    """Likewise, where a default was a number when the run began, and is `auto` today."""
    for section in ("train", "objective"):
        for name, value in asked.get(section, {}).items():
            if value == AUTO and f"{section}.{name}" not in typed:
                asked[section][name] = stored[section].get(name, AUTO)


def upgrade_state(state: Raw) -> Raw:
    """The training state of a last.pt. A subclass's own entries stay as they are."""
    guard = {"caution": 1.0, "rollbacks": 0, "falls": 0}
    if tuner := state.get("tuner"):
        guard, tuner["learning_rate"] = tuner["guard"], tuner["step_size"]
        tuner["symptoms"] = {name.lstrip("_"): x for name, x in tuner["symptoms"].items()}
    return {
        "clock": {"train": state["train_seconds"], "evaluation": state["eval_seconds"], "base": 0},
        "guard": guard,
        "base_score": None,
        "n_endings": 0,
        "data": None,
        "critic_iterations": state["itr"],
        "has_learned": True,
        **state,
    }
