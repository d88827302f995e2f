"""What a release wrote keeps opening, and what it named keeps its meaning."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import policytune

from .helpers import FIXTURES, ROOT, metrics
from .record_fixture import plan

PUBLISHED = ROOT / "docs" / "results"
GROUPS = {"env", "dataset", "policy", "network", "critic", "pretrain", "objective", "train"}


@pytest.fixture(params=sorted(FIXTURES.glob("v[0-9]*")), ids=lambda folder: folder.name)
def released(request):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)


def test_released_policies_act_as_they_did(released):
    expected = np.load("expected.npz")
    assert len(expected) >= 9
    for path, chunks in expected.items():
        np.testing.assert_allclose(plan(path), chunks, atol=1e-4, err_msg=path)


@pytest.mark.parametrize(
    ("folder", "job", "limit"),
    [
        ("base", "pretrain", "train.n_epochs"),
        ("tuned", "finetune", "train.n_train_itr"),
        ("from_scratch", "ppo", "train.n_train_itr"),
        ("language", "rlhf", "train.n_train_itr"),
    ],
)
def test_released_runs_resume(released, folder, job, limit):
    if job == "rlhf":
        pytest.importorskip("peft")

    def last_weights():
        content = torch.load(f"{folder}/checkpoint/last.pt")
        return (content.get("policy") or content["language_model"])["weights"]

    before, old = metrics(folder), last_weights()
    learning = ["train.n_critic_warmup_itr=0"] if job == "finetune" else []
    policytune.run(job, [f"resume={folder}", f"{limit}=3", *learning])
    assert metrics(folder)[:2] == before and metrics(folder)[2]["itr"] == 3
    new = last_weights()
    assert any(not new[name].equal(old[name]) for name in old)


def test_a_released_residual_run_resumes():
    shutil.copytree(FIXTURES / "v2" / "corrected", "run")
    before = metrics("run")
    policytune.run("residual", ["resume=run", "train.n_train_itr=3", "train.updates_per_chunk=1"])
    *kept, new = metrics("run")
    assert kept == before and new["buffer_chunks"] >= before[-1]["buffer_chunks"] + 16


def test_a_released_dataset_is_read_whole(released):
    keys = ["dataset.path=demos/dataset.npz", "train.n_epochs=1", "network.width=8", "wandb=null"]
    collected = json.loads(Path("demos/result.json").read_text())
    assert policytune.run("pretrain", keys)["data_return"] == pytest.approx(collected["return"])


def test_the_public_names_are_the_documented_ones():
    page = (ROOT / "docs" / "compatibility.md").read_text()
    assert all(f"`{name}`" in page and getattr(policytune, name) for name in policytune.__all__)


@pytest.mark.parametrize(
    "run", sorted(PUBLISHED.glob("*/*/")), ids=lambda run: f"{run.parent.name}-{run.name}"
)
def test_a_recipe_keeps_the_settings_of_its_published_runs(run):
    row, published = run.parent.name, yaml.safe_load((run / "config.yaml").read_text())
    today = asdict(policytune.load_config("quickstart", [f"experiment={row}", "dataset.path=."]))
    published["dataset"]["path"] = "."
    if row == "pusht":  # the task has since gained a bonus, which the recipe turns off
        published["env"]["kwargs"] = {"success_bonus": 0}
    for group in GROUPS:
        assert {name: today[group][name] for name in published[group]} == published[group]
    assert today["n_episodes"] == published["n_episodes"]
