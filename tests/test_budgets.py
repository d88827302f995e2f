"""A budget that the user gives is the run's budget, wherever it was given."""

import shutil
import sys
from types import SimpleNamespace

import pytest
import yaml

import policytune
from policytune.agent.run.job import Job
from policytune.script import launch
from policytune.script import run as script

from .helpers import FIXTURES

PPO = ["task=cartpole", "policy=categorical"]
BASE = f"base_policy_path={FIXTURES / 'v1' / 'base'}"
BUDGETS = ("n_train_itr", "max_env_steps", "max_seconds", "n_epochs", "n_batches")


def budgets(section):
    return {name: value for name in BUDGETS if (value := getattr(section, name, None))}


@pytest.mark.parametrize(
    ("job", "keys", "given"),
    [
        ("ppo", PPO, {"max_env_steps": 10**7}),
        ("appo", PPO, {"max_seconds": 600}),
        ("finetune", [BASE], {"max_seconds": 600}),
        ("rlhf", [], {"max_env_steps": 10**6}),
        ("pretrain", ["dataset.path=."], {"max_seconds": 600}),
        ("pretrain", ["dataset.path=.", "task=pusht"], {"n_epochs": 9000}),
    ],
)
def test_a_default_gives_way_to_a_typed_budget(job, keys, given):
    typed = [f"train.{name}={value}" for name, value in given.items()]
    assert budgets(policytune.load_config(job, [*keys, *typed]).train) == given


def test_budgets_hold_together_and_each_stage_has_its_own():
    cfg = policytune.load_config("quickstart", ["pretrain.max_seconds=9", "train.target_return=1"])
    assert budgets(cfg.pretrain) == {"max_seconds": 9}
    assert budgets(cfg.train) == {"n_train_itr": 60}  # a target may never be reached
    cfg = policytune.load_config("quickstart", ["train.n_train_itr=60", "train.max_seconds=9"])
    assert budgets(cfg.pretrain) == {"n_batches": 8000}
    assert budgets(cfg.train) == {"n_train_itr": 60, "max_seconds": 9}
    cfg = policytune.load_config("ppo", ["experiment=cartpole_classic", "train.max_seconds=9"])
    assert budgets(cfg.train) == {"max_env_steps": 50000, "max_seconds": 9}


def test_the_target_of_the_language_example_gives_way_too():
    assert policytune.load_config("rlhf").train.target_return == 0.95
    assert policytune.load_config("rlhf", ["train.n_train_itr=99"]).train.target_return is None


def test_a_budget_in_a_file_or_a_sweep_counts_as_given(tmp_path, monkeypatch):
    seen = []
    idle = SimpleNamespace(run=dict)
    monkeypatch.setattr(launch, "make_job", lambda cfg: seen.append(budgets(cfg.train)) or idle)
    (tmp_path / "mine.yaml").write_text("defaults: [ppo, _self_]\ntrain: {max_seconds: 7}\n")
    for arguments in (
        [f"--config-dir={tmp_path}", "--config-name=mine"],
        ["--config-name=ppo", "--multirun", "train.max_env_steps=8,null"],
    ):
        monkeypatch.setattr(sys, "argv", ["policytune", *arguments, *PPO])
        script.main()
    assert seen == [{"max_seconds": 7}, {"max_env_steps": 8}, {"n_train_itr": 500}]


@pytest.mark.parametrize(
    ("first", "kept"), [([], {}), (["train.n_train_itr=500"], {"n_train_itr": 500})]
)
def test_on_resuming_only_a_stored_default_gives_way(first, kept):
    Job(policytune.load_config("ppo", [*PPO, "logdir=run", *first])).create_folder()
    assert budgets(policytune.load_config("ppo", ["resume=run"]).train) == {"n_train_itr": 500}
    cfg = policytune.load_config("ppo", ["resume=run", "train.max_seconds=600"])
    assert budgets(cfg.train) == {**kept, "max_seconds": 600}


def test_a_default_that_the_first_release_stored_gives_way(tmp_path):
    file = shutil.copytree(FIXTURES / "v1" / "from_scratch", tmp_path / "run") / "config.yaml"
    record = yaml.safe_load(file.read_text())
    record["train"].update(n_train_itr=500, max_env_steps=None)
    file.write_text(yaml.safe_dump(record))
    cfg = policytune.load_config("ppo", ["resume=run", "train.max_seconds=600"])
    assert budgets(cfg.train) == {"max_seconds": 600}
