"""pretrain with a base_policy_path."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import policytune
from policytune.agent.dataset.episodes import Episodes
from policytune.agent.env.config import EnvConfig
from policytune.agent.policies.policy_file import read_policy, save_policy
from policytune.agent.pretrain.base_policy import _misfit
from policytune.model.policy.flow import FlowPolicy
from policytune.model.spaces import Spaces

from .helpers import OBSTACLE, SMALL, explore, random_policy, saved_weights, stop_after, weights


def record(path, actions, n_obs=5, key="state"):
    """Ten episodes of 20 steps, with `actions` [2] or [200, 2]."""
    obs = np.random.default_rng(0).uniform(-1, 1, (200, n_obs))
    actions = np.broadcast_to(actions, (200, np.shape(actions)[-1]))
    np.savez(path, actions=actions, traj_lengths=[20] * 10, **{f"obs/{key}": obs})
    return f"dataset.path={path}"


def saved(policy):
    save_policy(Path("base.pt"), policy, EnvConfig())
    return "base_policy_path=base.pt"


def test_it_starts_from_the_bases_weights_and_scaling_and_returns_it_unless_better(base, demos):
    keys = [f"base_policy_path={base}", f"dataset.path={demos}", "dataset.episodes=5"]
    keys += ["train.n_epochs=1", "train.learning_rate=1e-12", "logdir=run"]
    result = policytune.run("pretrain", [*SMALL, *keys])
    last, start = saved_weights("run/checkpoint/last.pt"), saved_weights(base)
    torch.testing.assert_close(last, start)
    assert result["improved"] is False and result["final"] == result["base"]
    assert torch.equal(saved_weights("run"), start)


@pytest.mark.slow
def test_more_cloning_gives_a_better_policy(demos):
    keys = [f"dataset.path={demos}", "policy=flow", "network.width=64", "train.n_epochs=1"]
    policytune.run("pretrain", [*OBSTACLE, *SMALL, *keys, "logdir=base"])
    keys = ["base_policy_path=base", f"dataset.path={demos}", "train.n_batches=2500"]
    keys += ["n_episodes=32", "train.val_episodes=32", "logdir=run"]
    result = policytune.run("pretrain", [*SMALL, *keys])
    assert result["improved"] and result["final"]["return_ci"][0] > result["base"]["return_ci"][1]


def test_a_correction_outside_the_bases_range_is_learned():
    policy = random_policy("diffusion", denoising_steps=4, ft_denoising_steps=2, predict="x0")
    policy.action_scaler.radius[1] = 1e-6  # an action that never moved
    keys = [saved(policy), record("new.npz", [0.5, 3.0]), "train.n_batches=100", "logdir=run"]
    keys += ["train.learning_rate=0.02", "train.batch_size=50", "dataset.clean.idle=false"]
    result = policytune.run("pretrain", [*SMALL, *keys])
    assert result["improved"] is None and result["base"] is None  # there is no task
    cloned = read_policy("run")
    assert cloned.action_scaler.centre.tolist() == pytest.approx([0, 1.5], abs=1e-5)
    assert cloned.action_scaler.radius.tolist() == pytest.approx([1, 1.5], abs=1e-5)
    chunks = policytune.load_policy("run").plan(np.zeros((8, 1, 5)))
    np.testing.assert_allclose(chunks.mean((0, 1)), [0.5, 3.0], atol=0.15)
    for name in ("network", "tail"):
        assert not torch.equal(weights(getattr(cloned, name)), weights(getattr(policy, name)))


@torch.no_grad()
def test_each_network_of_a_fine_tuned_policy_clones_the_times_that_it_serves():
    policy = random_policy("diffusion", denoising_steps=4, ft_denoising_steps=1, predict="x0")
    policy.network.forward = lambda x, *_: torch.zeros_like(x)
    policy.tail.forward = lambda x, *_: torch.ones_like(x)
    features, zeros = explore(policy, 4000).features, torch.zeros(4000, 4, 2)
    loss = policy.imitation_loss(features, zeros, torch.Generator().manual_seed(0))
    assert loss.item() == pytest.approx(1 / 4, abs=0.03)


@pytest.mark.slow
def test_the_base_keeps_its_own_range_when_the_data_widens_it(base):
    keys = [f"base_policy_path={base}", record("new.npz", [0.0, -9.0], n_obs=2), "logdir=run"]
    keys += ["train.n_epochs=1", "dataset.clean.idle=false"]
    policytune.run("pretrain", [*SMALL, *keys])
    assert torch.equal(saved_weights("run/checkpoint/base.pt"), saved_weights(base))
    scaler = read_policy("run/checkpoint/last.pt").action_scaler
    assert (scaler.centre - scaler.radius)[1].item() == pytest.approx(-9)


@pytest.mark.slow
def test_it_resumes_exactly_once_the_base_is_gone():
    actions = np.random.default_rng(1).uniform(-2, 2, (200, 2))
    keys = [saved(random_policy("flow")), record("new.npz", actions), "train.n_epochs=3", *SMALL]
    policytune.run("pretrain", [*keys, "logdir=whole"])
    stop_after(1, "pretrain", [*keys, "logdir=a"])
    shutil.copytree("a", "b")
    Path("base.pt").unlink()
    policytune.run("pretrain", ["resume=a"])
    policytune.run("pretrain", [*keys, "logdir=b", "resume=auto"])
    assert all(torch.equal(saved_weights(run), saved_weights("whole")) for run in "ab")


@pytest.mark.parametrize("task", ["pusht", "door"])
def test_a_tasks_defaults_do_not_overrule_the_base(task):
    policy = random_policy("diffusion", horizon_steps=3)
    keys = [saved(policy), "dataset.path=.", f"task={task}", "policy=diffusion", "network=mlp"]
    cfg = policytune.load_config("pretrain", keys)
    assert (cfg.policy, cfg.network) == (policy.settings, policy.architecture.network)


@pytest.mark.parametrize(
    ("data", "extra", "message"),
    [
        ({"n_obs": 4}, [], r"\{'state': \[4\]\} .* the policy observations \{'state': \[5\]\}"),
        ({"actions": [0.0] * 3}, [], "actions of size 3, and the policy .* size 2"),
        ({"key": "joints"}, [], "names 'state', but .* has"),
        ({}, ["network=transformer"], "was trained with mlp"),
    ],
)
def test_what_does_not_fit_the_base_is_refused(data, extra, message):
    keys = [saved(random_policy("flow")), record("new.npz", **{"actions": [0.0, 1.0], **data})]
    with pytest.raises(policytune.UserError, match=message):
        policytune.run("pretrain", [*keys, *extra, "logdir=run"])
    assert not Path("run").exists()


def test_a_policy_with_no_cloning_loss_is_refused(monkeypatch):
    monkeypatch.delattr(FlowPolicy, "imitation_loss")
    with pytest.raises(policytune.UserError, match="has no cloning loss"):
        policytune.run("pretrain", [saved(random_policy("flow")), record("new.npz", [0.0, 1.0])])


def test_tasks_in_another_order_do_not_fit():
    spaces = Spaces({"task": [2]}, [1], tasks=["open", "shut"])
    episodes = Episodes({"task": np.eye(2)}, np.zeros((2, 1)), np.ones(2, int), tasks=spaces.tasks)
    assert _misfit(spaces, episodes) is None
    assert "in order" in _misfit(spaces, replace(episodes, tasks=["shut", "open"]))
