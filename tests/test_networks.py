"""The transformer, a user's own denoiser, and MLPs of unequal widths."""

import ast
import pickle
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import policytune
from examples.mixer import Mixer
from policytune.agent.policies.policy_file import read_policy
from policytune.model.network.reuse import fixed_weights
from policytune.model.network.transformer import _Block
from policytune.model.policy.base import Picks

from .helpers import OBSTACLE, ROOT, SMALL, explore, finetuner, metrics, random_policy, weights
from .test_export import STATE, assert_matches_load_policy, save_random

MIXER = {"kind": "examples.mixer.Mixer", "width": 8}
TRANSFORMER = {"kind": "transformer", "width": 8, "n_heads": 2}


class OwnTime(Mixer):
    class Settings:
        gains: list[float] = [1.0]  # noqa: RUF012

    def build(self):
        super().build()
        self.time = nn.Sequential(nn.Unflatten(0, (-1, 1)), nn.Linear(1, self.settings.time_dim))


class Flat(Mixer):
    def forward(self, x, time, features):
        return super().forward(x, time, features).flatten(1)


class Raises(Mixer):
    def forward(self, x, time, features):
        return self.embed(features)


class CallsLen(Mixer):
    def forward(self, x, time, features):
        return super().forward(x, time, features).reshape(len(x), *self.chunk_shape)


class NoBuild(policytune.Denoiser):
    pass


class BatchSecond(Mixer):
    def build(self):
        self.attention = nn.MultiheadAttention(2, 1)

    def forward(self, x, time, features):
        return self.attention(x, x, x)[0]


class Random(Mixer):
    def forward(self, x, time, features):
        return nn.functional.dropout(x, 0.5)


class Infinite(Mixer):
    def forward(self, x, time, features):
        return x / 0


class Stranger(nn.Module):
    def __init__(self, *arguments):
        Path("ran").touch()


@torch.no_grad()
def test_attention_is_torchs_own():
    torch.manual_seed(0)
    block, theirs = _Block(12, 3), nn.MultiheadAttention(12, 3, batch_first=True)
    theirs.in_proj_weight, theirs.in_proj_bias = block.qkv.weight, block.qkv.bias
    theirs.out_proj = block.merge
    tokens = torch.randn(2, 5, 12)
    torch.testing.assert_close(block.attend(tokens), theirs(tokens, tokens, tokens)[0])


@torch.no_grad()
def test_a_transformers_first_action_sees_the_last_the_time_and_the_observation():
    network = random_policy("flow", network=TRANSFORMER).network
    inputs = [torch.zeros(1, 4, 2), torch.zeros(1, 16), torch.zeros(1, 5)]
    before = network(*inputs)
    assert not torch.allclose(before[0, 0], before[0, 1])  # it knows their places
    for index in range(3):
        changed = [tensor.clone() for tensor in inputs]
        changed[index][0, -1] = 1
        assert not torch.equal(network(*changed)[0, 0], before[0, 0])


@pytest.mark.parametrize("network", [TRANSFORMER, MIXER, {"kind": f"{__name__}.OwnTime"}])
@pytest.mark.parametrize("keys", [{"kind": "diffusion"}, {"kind": "flow", "flow_steps": 10}])
def test_the_first_ratio_is_one_and_the_loss_has_a_gradient(network, keys):
    policy = random_policy(network=network, **keys)
    sample, rows = explore(policy, 6), torch.tensor([4, 1])
    picks = Picks(rows, torch.tensor([0, policy.n_decisions - 1]))
    log_prob = policy.evaluate_actions(sample.features[rows], sample.trace, picks).log_prob
    torch.testing.assert_close(log_prob, sample.log_prob[picks], atol=1e-3, rtol=0)
    policy.resume_cloning()
    policy.imitation_loss(sample.features, sample.action, torch.Generator()).backward()
    assert all(parameter.grad.any() for parameter in policy.network.parameters())


@pytest.mark.parametrize("kind", ["diffusion", "flow", "gaussian"])
def test_work_is_reused_only_while_the_weights_are_fixed(kind):
    policy = random_policy(kind)
    draws = torch.Generator().manual_seed(0)
    obs = {"state": torch.randn(64, 1, 5, generator=draws)}
    noise, plans = policy.draw_noise(64, draws), []
    with torch.no_grad():
        for _ in range(2):
            with fixed_weights():
                first, again = policy.plan(obs, noise), policy.plan(obs, noise)
            plans.append(policy.plan(obs, noise))
            assert torch.equal(first, plans[-1])
            assert torch.equal(again, plans[-1])
            for weight in policy.parameters():
                weight.data *= 0.9
    assert not torch.equal(*plans)


@torch.no_grad()
def test_ten_flow_steps_are_ten_euler_steps():
    policy = random_policy("flow", flow_steps=10)
    policy.network.stepper = lambda features, times: lambda x, index: -x
    chunk = policy.act({"state": torch.zeros(1, 1, 5)}, torch.ones(1, 11, 4, 2))
    torch.testing.assert_close(chunk, torch.full((1, 4, 2), 0.9**10))


@pytest.mark.slow
def test_a_users_denoiser_is_cloned_tuned_and_loaded_with_our_defaults(demos, base):
    keys = [f"dataset.path={demos}", "network.kind=examples.mixer.Mixer", "network.width=8"]
    keys += ["train.n_epochs=1", "policy.denoising_steps=6", "logdir=own"]
    policytune.run("pretrain", [*OBSTACLE, *SMALL, *keys])
    own, ours = (
        policytune.load_config("finetune", [f"base_policy_path={path}"]) for path in ("own", base)
    )
    assert (own.train, own.objective, own.policy) == (ours.train, ours.objective, ours.policy)
    finetuner("own", "logdir=tuned", "policy.noise_std=0.1").run()
    assert metrics("tuned")[0]["first_ratio_error"] < 1e-4
    tuned = read_policy("tuned/checkpoint/last.pt")
    assert isinstance(tuned.tail, Mixer) and tuned.tail.embed.out_features == 8
    assert not torch.equal(weights(tuned.tail), weights(tuned.network))
    assert np.isfinite(policytune.load_policy("tuned").act(np.zeros(2))).all()
    with pytest.raises(policytune.UserError, match=r"network\.width=9 does not fit"):
        policytune.load_config("finetune", ["base_policy_path=own", "network.width=9"])


def test_the_example_is_short_public_and_in_the_manual():
    source = (ROOT / "examples" / "mixer.py").read_text()
    used = {
        node.attr
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "policytune"
    }
    assert used == {"Denoiser"} and "from policytune" not in source
    assert len(source.splitlines()) < 25
    assert source.split("\n\n", 1)[1] in (ROOT / "docs" / "extending.md").read_text()


def test_a_subclass_adds_to_its_parents_keys_and_they_can_be_pickled():
    settings = random_policy("flow", network={"kind": f"{__name__}.OwnTime"}).network.settings
    assert list(asdict(settings)) == ["kind", "time_dim", "width", "gains"]
    assert pickle.loads(pickle.dumps(settings)) == settings


def test_a_key_needs_a_plain_default():
    with pytest.raises(policytune.UserError, match=r"Settings\.sizes needs a default"):

        class Net(policytune.Denoiser):
            class Settings:
                sizes: tuple[int, int] = (1, 2)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ({"kind": f"{__name__}.Flat"}, r"returns \[3, 8\] for a chunk of shape \[3, 4, 2\]"),
        ({"kind": f"{__name__}.Raises"}, r"Raises raised RuntimeError: .* features \[3, 5\]"),
        ({"kind": f"{__name__}.NoBuild"}, "NoBuild has no build method"),
        ({"kind": f"{__name__}.BatchSecond"}, "another output in another batch"),
        ({"kind": f"{__name__}.Random"}, "another output in another batch"),
        ({"kind": f"{__name__}.Infinite"}, "returns NaN or infinity"),
        ({"kind": "nowhere.Net"}, "cannot import 'nowhere.Net'"),
        ({"kind": "transfomer"}, "Did you mean transformer"),
        ({**MIXER, "widht": 3}, "Did you mean network.width"),
        ({**MIXER, "width": "wide"}, "network.width must be a whole number"),
        ({**TRANSFORMER, "n_heads": 3}, "must be a multiple of network.n_heads=3"),
        ({"widths": [8, 4]}, "Add network.residual=false"),
    ],
)
def test_a_faulty_network_is_named(network, message):
    with pytest.raises(policytune.UserError, match=message):
        random_policy("diffusion", network=network)


@pytest.mark.parametrize("network", [TRANSFORMER, MIXER])
def test_a_direct_policy_takes_no_denoiser(network):
    with pytest.raises(policytune.UserError, match=f"network={network['kind']} denoises"):
        random_policy("gaussian", network=network)


@pytest.mark.parametrize("kind", [f"{__name__}.Stranger", "os.mkdir"])
def test_a_checkpoint_can_name_nothing_but_a_denoiser(kind):
    save_random(STATE, {"kind": "flow"}, MIXER)
    content = torch.load("policy.pt")
    content["policy"]["architecture"]["network"]["kind"] = kind
    torch.save(content, "policy.pt")
    with pytest.raises(policytune.UserError, match="must be a subclass of Denoiser"):
        policytune.load_policy("policy.pt")
    assert not Path("ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "network", "form"),
    [
        ({"kind": "diffusion", "denoising_steps": 2}, TRANSFORMER, "onnx"),
        ({"kind": "flow", "flow_steps": 2}, TRANSFORMER, "pt2"),
        ({"kind": "flow", "flow_steps": 6}, MIXER, "onnx"),
        ({"kind": "flow", "flow_steps": 2}, {"kind": f"{__name__}.CallsLen"}, "pt2"),
    ],
)
def test_it_exports(policy, network, form):
    save_random(STATE, policy, network)
    assert_matches_load_policy(form)
