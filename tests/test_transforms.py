"""Sines, differences and relative actions, inside the policy."""

import math

import numpy as np
import pytest
import torch

import policytune
from policytune.agent.policies.policy_file import read_policy
from policytune.model.spaces import Spaces
from policytune.model.transforms import Transforms

from .helpers import OBSTACLE, SHORT, SMALL

SHAPES = {"pose": [3], "object-state": [2, 2], "grip": [1]}


def transforms(*texts, **spaces):
    return Transforms(Spaces(SHAPES, [4], transforms=list(texts), **spaces))


def test_features_and_origins_by_hand():
    obs = {
        "pose": torch.tensor([[[1.0, 2.0, 0.0], [3.0, 5.0, math.pi / 2]]]),
        "object-state": torch.tensor([[[[10.0, 20.0], [30.0, 40.0]]] * 2]),
        "grip": torch.tensor([[[7.0], [8.0]]]),
    }
    features = ["object-state[2:] - pose[:2]", "sin(pose[-1])", "cos(pose[2])"]
    both = transforms(*features, "action[0:2] - pose[0:2]", "action[-1] - grip")
    expected = torch.tensor([[[7.0, 29, 38, 0, 1], [8, 27, 35, 1, 0]]])
    torch.testing.assert_close(both.state(obs), expected)
    assert both.n_state == 5 and both.relative == [True, True, False, True]
    assert both.origin(obs).tolist() == [[[3, 5, 0, 8]]]
    assert transforms().origin(obs) is None and transforms().state(obs).shape == (1, 2, 8)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["pos[0]"], "Did you mean pose"),
        (["pose[3]"], "has 3 numbers"),
        (["pose[1:9]"], "has 3 numbers"),
        (["pose - grip"], "takes 1 numbers from 3"),
        (["pose[0]-pose[1]"], "with the spaces"),
        (["exit(pose)"], "cannot be read"),
        (["sin(action)"], "only be made relative"),
        (["action[:3] - pose", "action[2] - grip"], "relative already"),
    ],
)
def test_mistakes_are_named(texts, message):
    with pytest.raises(policytune.UserError, match=message):
        transforms(*texts)


def test_a_relative_policy_generalises_and_keeps_its_transforms():
    """Targets lie 1 and 2 ahead of the position. Only relative actions reach beyond the data."""
    states = (np.arange(40.0).reshape(4, 10, 1) + np.zeros(2)).reshape(-1, 2)
    np.savez("walk.npz", states=states, actions=states + 1, traj_lengths=[10] * 4)
    keys = ["dataset.path=walk.npz", "policy=gaussian", "policy.horizon_steps=2", *SMALL]
    keys += ["env.transforms=['state[1] - state[0]','action - state']", "network.width=16"]
    keys.append("policy.cond_steps=1")
    policytune.run(
        "pretrain", [*keys, "train.n_epochs=200", "train.learning_rate=1e-2", "logdir=a"]
    )
    scaler = read_policy("a").action_scaler
    assert scaler.centre.tolist() == [1.5, 1.5] and scaler.radius.tolist() == [0.5, 0.5]
    chunk = policytune.load_policy("a").plan(np.full((1, 1, 2), 1000.0))
    np.testing.assert_allclose(chunk[0], [[1001, 1001], [1002, 1002]], atol=0.2)


def test_ppo_from_scratch_centres_relative_actions_and_the_policy_traces():
    keys = [*OBSTACLE, *SHORT, "env.transforms=['sin(state)','action - state']", "logdir=a"]
    policytune.run("ppo", keys)
    policy, obs = read_policy("a"), {"state": torch.tensor([[[0.25, -0.5]]] * 2)}
    assert policy.to_raw(torch.zeros(2, 1, 2), obs).tolist() == obs["state"].tolist()
    traced = torch.export.export(policy.encoder, (obs,)).module()
    torch.testing.assert_close(traced(obs), policy.encoder(obs))


def test_a_trained_policy_says_that_new_transforms_do_nothing(base, capsys):
    keys = [f"checkpoint={base}", "n_episodes=1", "env.transforms=['sin(state)']"]
    policytune.run("eval", keys)
    assert "env.transforms has no effect" in "".join(capsys.readouterr())
