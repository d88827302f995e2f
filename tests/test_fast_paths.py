"""Each tuned path, held equal to the plain one."""

import copy

import numpy as np
import pytest
import torch

from policytune.agent.env.base import View
from policytune.agent.env.config import EnvConfig
from policytune.agent.env.local import LocalEnvs
from policytune.agent.env.locomotion import _TASKS, LocomotionEnvs
from policytune.agent.env.make import describe_env
from policytune.agent.env.vector import make_vector_env
from policytune.agent.finetune.advantage import draw_traces, gae_estimator, make_batch
from policytune.agent.finetune.minibatch import minibatches
from policytune.agent.finetune.objective import value_loss
from policytune.model.network.linear import onednn_works, use_kernel
from policytune.model.network.mish import mish
from policytune.model.network.mlp import ResidualMLP
from policytune.model.network.reuse import fixed_weights
from policytune.util import cpu
from policytune.util.optimizer import AdamW
from policytune.util.seeding import seeded_init
from policytune.util.stopwatch import Stopwatch

from .helpers import finetuner


def gradients(module):
    found = [p.grad.flatten() for p in module.parameters() if p.grad is not None]
    module.zero_grad()
    return torch.cat(found)


def assert_same(ours, plain):
    assert plain.norm() > 0
    assert (ours - plain).norm() < 1e-4 * plain.norm()


@pytest.mark.parametrize("kernel", ["torch", "onednn"])
@pytest.mark.parametrize(("blocks", "layer_norm"), [(1, False), (1, True), (2, True)])
def test_folding_and_kernels_change_no_output_or_gradient(kernel, blocks, layer_norm):
    if kernel == "onednn" and not onednn_works():
        pytest.skip("this torch has no oneDNN")
    with seeded_init(0, "test"):
        mlp, x = ResidualMLP(9, 128, blocks, 4, "mish", layer_norm), torch.randn(100, 9)
    results = []
    for tuned in (True, False):
        use_kernel(mlp, kernel if tuned else "torch")
        assert mlp.blocks[0].l1.onednn == (tuned and kernel == "onednn")
        output = mlp(x) if tuned else mlp.unfolded(x)
        output.square().sum().backward()
        results.append((output.detach(), gradients(mlp)))
    for ours, plain in zip(*results, strict=True):
        assert_same(ours, plain)


@pytest.mark.skipif(not onednn_works(), reason="this torch has no oneDNN")
def test_weights_are_packed_for_one_rollout_only():
    with seeded_init(0, "test"):
        mlp, x = ResidualMLP(9, 128, 1, 4, "relu", False), torch.randn(100, 9)
    for _ in range(2):
        with torch.no_grad():
            mlp.blocks[0].l1.weight.mul_(2)
            use_kernel(mlp, "torch")
            plain = mlp(x)
        use_kernel(mlp, "onednn")
        with fixed_weights(), torch.inference_mode():
            assert_same(mlp(x), plain)
            assert_same(mlp(x[:40]), plain[:40])


def test_mish_and_its_slope_are_torchs_however_large_the_input():
    x = torch.cat([torch.linspace(-30, 30, 2**14), torch.tensor([-1e30, -200, 200, 1e30])])
    exact = x.double().requires_grad_()
    ours, plain = mish(x.requires_grad_()), torch.nn.functional.mish(exact)
    assert type(ours.grad_fn) is not type(plain.grad_fn)
    (ours.sum() + plain.sum()).backward()
    torch.testing.assert_close(ours, plain.float())
    torch.testing.assert_close(x.grad, exact.grad.float())


def test_mish_can_be_differentiated_twice():
    x, curvatures = torch.linspace(-5, 5, 2**14, requires_grad=True), []
    for function in (mish, torch.nn.functional.mish):
        (slope,) = torch.autograd.grad(function(x).sum(), x, create_graph=True)
        curvatures += torch.autograd.grad(slope.sum(), x)
    assert_same(*curvatures)


@pytest.mark.parametrize(
    "overrides",
    [[], ["objective=clip_kl", "objective.kl_target=1e-6"], ["train.use_bc_loss=true"]],
    ids=["clip", "kl", "bc"],
)
def test_micro_batches_change_no_gradient(base, overrides):
    agent = finetuner(base, *overrides)
    with agent.resources:
        agent.start()
        rollout = agent.collector.collect(16, Stopwatch())
    batch = make_batch(
        rollout, rollout.reward, agent.policy, agent.critic, gae_estimator(0.9, 0.9), 1000
    )
    if agent.base_policy:
        batch.base_trace = draw_traces(agent.base_policy, rollout.obs, agent.generator, 16)
    with torch.no_grad():
        agent.policy.tail.mlp.last.bias += 0.03
    picks = next(minibatches(64, agent.policy.n_decisions, 200, None, agent.generator))
    results = []
    for agent.update.micro_batch_size in (17, 1000):
        agent.update.actor_backward(batch, picks)
        agent.update.critic_backward(batch, picks)
        results.append((gradients(agent.policy), gradients(agent.critic)))
    for ours, plain in zip(*results, strict=True):
        assert_same(ours, plain)

    once_per_pair = agent.critic(batch.critic_inputs[picks.row])
    losses = value_loss(once_per_pair, once_per_pair, batch.returns[picks.row], None)
    (agent.cfg.train.vf_coef * losses.mean()).backward()
    assert_same(results[0][1], gradients(agent.critic))


@pytest.mark.parametrize("name", _TASKS)
@pytest.mark.parametrize("limit", [None, 23])
def test_threaded_physics_is_gymnasium_over_whole_episodes(name, limit):
    view, ids, rng = View(["state"], 2), np.arange(3), np.random.default_rng(0)
    fast, plain = (
        make_vector_env(EnvConfig(name=name, max_episode_steps=limit, n_workers=n), view, 3, 3, 2)
        for n in (None, 0)
    )
    assert isinstance(fast, LocomotionEnvs) and isinstance(plain, LocalEnvs)
    size, over, ends = describe_env(EnvConfig(name=name)).action_dim, ids, np.zeros(2, int)
    for _ in range(340):
        if len(over):
            seeds = rng.integers(1000, size=len(over)).tolist()
            np.testing.assert_array_equal(
                fast.reset(over, seeds)["state"], plain.reset(over, seeds)["state"]
            )
        actions = rng.normal(0, 0.7, (3, 3, size)).astype(np.float32)
        ours, theirs = fast.step(ids, actions), plain.step(ids, actions)
        np.testing.assert_array_equal(ours.obs["state"], theirs.obs["state"])
        np.testing.assert_allclose(ours.reward, theirs.reward, atol=1e-6)
        np.testing.assert_array_equal(ours[2:6], theirs[2:6])  # steps, ends and success
        np.testing.assert_allclose(ours.score, theirs.score, atol=1e-6)
        over = np.flatnonzero(ours.terminated | ours.truncated)
        ends += [ours.terminated.sum(), ours.truncated.sum()]
    assert ends[0] > 0 or name == "HalfCheetah-v5"
    assert ends[1] > 0 or (limit is None and name != "HalfCheetah-v5")


@pytest.mark.parametrize(
    "change",
    [
        {"kwargs": {"healthy_reward": 2.0}},
        {"wrappers": ["gymnasium.wrappers.ClipAction"]},
        {"name": "Swimmer-v5"},
    ],
)
def test_any_change_falls_back_to_the_general_path(change):
    cfg = EnvConfig(**{"name": "Hopper-v5", **change})
    assert isinstance(make_vector_env(cfg, View(["state"], 1), 2, 1, 1), LocalEnvs)


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, None),
        (
            "4:cpu,cpuacct:/x",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "300000\n",
                "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
            },
            3,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_cgroup_quota(tmp_path, membership, files, quota):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu.cgroup_quota(tmp_path, tmp_path / "membership") == quota


@pytest.mark.parametrize(("mask", "quota", "cores"), [(3, None, 3), (64, 2.5, 2), (64, 0.5, 1)])
def test_usable_cores(monkeypatch, mask, quota, cores):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(mask)))
    monkeypatch.setattr(cpu, "cgroup_quota", lambda: quota)
    assert cpu.usable_cores() == cores


@pytest.mark.parametrize(
    ("text", "kernel"),
    [
        ("AuthenticAMD\nflags: avx2 avx512f", "onednn"),
        ("AuthenticAMD\nflags: avx2", "torch"),
        ("GenuineIntel\nflags: avx2 avx512f", "torch"),
    ],
)
def test_the_kernel_follows_the_cpu(tmp_path, text, kernel):
    (tmp_path / "cpuinfo").write_text(text)
    assert cpu.fastest_kernel(tmp_path / "cpuinfo") == kernel


def test_our_adamw_is_torchs():
    with seeded_init(0, "test"):
        ours, x = torch.nn.Linear(3, 2), torch.randn(8, 3)
    theirs, settings = copy.deepcopy(ours), {"lr": 0.1, "weight_decay": 0.1, "eps": 1e-3}
    optimizers = (
        AdamW(ours.parameters(), **settings),
        torch.optim.AdamW(theirs.parameters(), **settings),
    )
    for layer, optimizer in zip((ours, theirs), optimizers, strict=True):
        for _ in range(5):
            optimizer.zero_grad()
            layer(x).square().sum().backward()
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    torch.testing.assert_close(*(optimizer.state_dict()["state"] for optimizer in optimizers))
