"""Rewards, observations and actions keep their information, whatever else is among them."""

import tracemalloc

import numpy as np
import pytest
import torch

import policytune
from policytune.agent.dataset.episodes import Episodes
from policytune.agent.policies.new_policy import policy_for_data
from policytune.agent.rlhf.rewards import ScoreScaler
from policytune.model.scaling import Scaler
from policytune.model.spaces import Spaces
from policytune.util.reward_scaling import RunningRewardScaler

from . import small_tasks

# Rewards


def scale(batches, length=10):
    scaler = RunningRewardScaler(batches[0].shape[1], 0.99)
    ended = np.zeros(batches[0].shape, bool)
    ended[length - 1 :: length] = True
    return [scaler(batch, ended) for batch in batches]


def costs(n=8, size=1.0):
    return list(-size * np.random.default_rng(0).uniform(0.5, 1, (n, 50, 8)))


@pytest.mark.parametrize("length, offset", [(1, 1), (1, 1e6), (250, 0), (1000, 0)])
def test_final_rewards_keep_their_proportions(length, offset):
    rewards = np.zeros((1000, 4))
    finals = rewards[length - 1 :: length]
    finals[:] = offset + np.random.default_rng(0).uniform(0.3, 0.5, finals.shape)
    factors = scale([rewards], length)[0][length - 1 :: length] / finals
    assert np.ptp(factors) < 1e-12 * factors.max()
    assert 1 < (factors * finals).max() < 50


def test_the_units_of_a_reward_do_not_matter():
    for size in 1e-8, 1e8:
        np.testing.assert_allclose(scale(costs(size=size)), scale(costs()))


@pytest.mark.parametrize("spike", [-1e8, 1e30, -np.inf])
@pytest.mark.parametrize("when", [[0], [4], [1, 2, 3, 4, 5, 6]])
def test_absurd_rewards_leave_the_others_as_they_were(spike, when, capsys):
    batches = costs()
    for index in when:
        batches[index][17] = spike
    got = scale(batches)
    np.testing.assert_allclose(got[-1], scale(costs())[-1], rtol=0.05)
    assert 10 <= got[when[-1]][17, 0] * np.sign(spike) <= 20
    assert capsys.readouterr().err.count(f"A reward of {spike:.3g}") == 1


@pytest.mark.parametrize("when", [0, 4])
def test_a_large_reward_that_never_returns_is_forgotten(when):
    batches = costs()
    batches[when][17] = -1e4
    np.testing.assert_allclose(scale(batches)[-1], scale(costs())[-1], rtol=0.05)


@pytest.mark.parametrize("cost, bonus", [(0, 1), (0, 1e6), (1e-9, 1), (1e-3, 100), (1, 1e4)])
def test_a_rare_bonus_is_real(cost, bonus, capsys):
    batches = costs(20, cost)
    for index in 5, 10, 15, 19:
        batches[index][9, :2] = bonus, bonus / 2
    got = scale(batches)
    assert got[5][9, 0] > got[5][9, 1] > 10 * np.abs(got[5][:9]).max()
    np.testing.assert_allclose(got[19] / got[19][9, 0], batches[19] / bonus)
    assert not capsys.readouterr().err


def test_a_reward_scaler_resumes_exactly():
    batches, ended = costs(), np.zeros((50, 8), bool)
    batches[2][3] = batches[5][3] = batches[6][3] = 1e3
    unbroken, state = RunningRewardScaler(8, 0.9), {"running_sum": [0] * 8, "moments": [9, -3, 4]}
    unbroken.load_state_dict(state)
    for batch in batches:
        resumed = RunningRewardScaler(8, 0.9)
        resumed.load_state_dict(unbroken.state_dict())
        np.testing.assert_array_equal(resumed(batch, ended), unbroken(batch, ended))
    assert np.ptp(unbroken(np.linspace(900, 1e3, 400).reshape(50, 8), ended)) > 0


@pytest.mark.parametrize("mode", ["running", "first_batch"])
@pytest.mark.parametrize("when", [0, 1])
def test_an_absurd_score_leaves_the_others_as_they_were(mode, when, capsys):
    batches = np.random.default_rng(0).normal(size=(3, 200))
    batches[when, 0] = -1e8
    got = list(map(ScoreScaler(mode), batches))
    assert got[when].argmin() == 0 and got[2].std() == pytest.approx(1, abs=0.15)
    assert "A reward of -1e+08" in capsys.readouterr().err


def test_scores_that_outgrow_the_first_batch_stay_in_order():
    scaler = ScoreScaler("first_batch")
    scaler(np.array([0.10, 0.11, 0.12]))
    assert (np.diff(scaler(np.array([0.5, 0.6, 0.9]))) > 0.1).all()


# Demonstrations

STEPS = 4000


def signal(seed=0):
    """Smooth within each episode of 100 steps, and from -1 to 1."""
    return np.sin(np.random.default_rng(seed).uniform(0, 7, (40, 1)) + np.arange(100) / 10).ravel()


def noise(size):
    return size * np.random.default_rng(1).uniform(-1, 1, STEPS)


def with_values(rest, rows, values):
    rest[rows] = values
    return rest


def fit(state, action, *overrides, task=None):
    """A policy for data whose first dimensions are these, and whose second are plain."""
    states, actions = (np.float32([first, signal(9)]).T.copy() for first in (state, action))
    cfg = policytune.load_config("pretrain", ["dataset.path=.", "network.width=8", *overrides])
    episodes = Episodes({"state": states}, actions, np.full(40, 100))
    return policy_for_data(cfg, episodes, task), torch.tensor(states), torch.tensor(actions)


@pytest.mark.parametrize("values", [[40], [-1e30], [9, -300, 1e6], [9999] * 4])
def test_glitches_are_named_and_do_not_set_the_scaling(values, capsys):
    rows = [1207, 2500, 3100, 3900][: len(values)]
    column = with_values(signal(), rows, values)
    policy, states, actions = fit(column, column)
    for scaler, raw, most in (
        (policy.encoder.scaler, states, 80),
        (policy.action_scaler, actions, 1),
    ):
        assert scaler.radius[0] == pytest.approx(1, abs=0.01)
        assert scaler(raw).abs().max() <= most + 1e-6
    said = capsys.readouterr().err
    for name in "state[0]", "action[0]":
        assert f"{name} is {values[0]:.3g} at step 7 of episode 12" in said


def test_a_sensor_that_often_drops_out_does_not_set_the_scaling():
    policy, _, _ = fit(with_values(signal(), slice(5, None, 150), 9999), signal())
    assert policy.encoder.scaler.radius[0] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("scaling", ["data", "bounds"])
def test_actions_far_beyond_the_bounds_are_glitches(scaling):
    task = Spaces({"state": [2]}, [2], action_low=[-1, -1], action_high=[1, 1])
    column = with_values(signal(), slice(5, None, 150), 20)
    policy, _, actions = fit(signal(), column, f"dataset.action_scaling={scaling}", task=task)
    torch.testing.assert_close(
        policy.action_scaler(actions), actions.clamp(max=1), atol=0.01, rtol=0
    )


def test_a_glitch_in_the_origin_does_not_spoil_relative_actions():
    relative = "env.transforms=['action - state']"
    policy, _, _ = fit(with_values(signal(), 1207, 40), signal(), relative)
    clean, _, _ = fit(signal(), signal(), relative)
    torch.testing.assert_close(policy.action_scaler.radius, clean.action_scaler.radius)


REAL = {
    "gripper": lambda: with_values(np.full(STEPS, -1.0), slice(50, None, 333), 1),
    "gripper once": lambda: with_values(np.zeros(STEPS), slice(50, 54), 1),
    "noisy gripper": lambda: with_values(noise(1e-3), slice(50, None, 333), 1),
    "contact": lambda: with_values(noise(0.05), slice(50, None, 333), np.linspace(20, 80, 12)),
    "long tail": lambda: np.exp(5 * signal() + noise(1)),
    "tiny": lambda: 1e-5 * signal(),
    "tinier, and acted on": lambda: noise(1e-8),
    "far from zero": lambda: 1000 + 0.05 * signal(),
}


@pytest.mark.parametrize("name", REAL)
def test_rare_and_tiny_values_are_real(name, capsys):
    policy, states, actions = fit(REAL[name](), REAL[name]())
    for scaler, raw in (policy.encoder.scaler, states), (policy.action_scaler, actions):
        assert [*scaler(raw)[:, 0].aminmax()] == pytest.approx([-1, 1], abs=0.01)
    assert not capsys.readouterr().err


@pytest.mark.parametrize("still", [0.5 + noise(1e-5), noise(1e-4), 0.5 + 1e-5 * signal(3)])
def test_jitter_is_not_magnified(still):
    policy, states, _ = fit(still, signal())
    assert policy.encoder.scaler(states + 0.01)[:, 0].abs().max() < 0.02


def test_fitting_makes_no_whole_copy_of_the_data(monkeypatch):
    rng, sizes, cat = np.random.default_rng(0), [], torch.cat
    obs = {key: rng.random((100_000, 16), np.float32) for key in "ab"}
    episodes = Episodes(obs, rng.random((100_000, 2), np.float32), np.full(100, 1000))
    cfg = policytune.load_config("pretrain", ["dataset.path=.", "network.width=8"])
    # tracemalloc sees NumPy's memory, but not torch's.
    monkeypatch.setattr(torch, "cat", lambda *a: sizes.append((out := cat(*a)).nbytes) or out)
    tracemalloc.start()
    policy_for_data(cfg, episodes, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak + max(sizes) < obs["a"].nbytes


# Running scaling


def run_scaler(column):
    scaler, rows = Scaler(1), torch.tensor(column).float()[:, None]
    for batch in rows.split(1000):
        scaler.observe(batch)
    return scaler(rows)[:, 0]


@pytest.mark.parametrize("row", [7, 2007])
def test_running_scaling_survives_a_glitch(row):
    scaled = run_scaler(with_values(signal(), row, 1e20))
    assert 0.7 < scaled[3000:].std() < 1.1 and 10 < scaled[row] < 60


def test_running_scaling_keeps_rare_and_tiny_values():
    assert (run_scaler(REAL["contact"]())[50::333].diff() > 0).all()
    assert run_scaler(1e-7 * signal()).std() == pytest.approx(1, abs=0.01)


def test_running_scaling_does_not_magnify_what_has_not_moved_yet():
    scaler = Scaler(1)
    scaler.observe(torch.full((100, 1), 0.3))
    assert scaler(torch.tensor([0.31])) == pytest.approx(0.01, abs=1e-6)


# Whole runs

QUIET = ["wandb=null", "device=cpu", "n_threads=1"]
DOCK = small_tasks.task("Dock", 40)


def clone(data, *overrides):
    keys = [f"dataset.path={data}", "train.n_batches=1500", "train.batch_size=128", "logdir=base"]
    policytune.run("pretrain", [*keys, *QUIET, *overrides])


def tune(task, iterations):
    keys = ["base_policy_path=base", "critic.width=32", "env.n_envs=8", "logdir=tuned"]
    policytune.run("finetune", [*keys, f"train.n_train_itr={iterations}", *task, *QUIET])


def score(run, task):
    keys = [f"checkpoint={run}", "n_episodes=400", "logdir=scored"]
    return policytune.run("eval", [*keys, *task, "device=cpu", "n_threads=1"])


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["states", "actions", "still joint"])
def test_a_clone_of_spoiled_data_is_as_good(fault):
    small_tasks.record_dock("dock.npz")
    data, task = dict(np.load("dock.npz")), DOCK
    if fault == "still joint":
        data["states"] = np.c_[data["states"], 0.5 + noise(1e-5)[: len(data["states"])]]
        task = small_tasks.task("Dock", 40, spare=0.01)
    else:
        data[fault][1000, 0] = {"states": 40, "actions": 20}[fault]
    np.savez("dock.npz", **data)
    clone("dock.npz", "network.width=64")
    assert score("base", task)["success"] > 0.4


@pytest.mark.slow
def test_an_offset_in_the_reward_does_not_stop_learning():
    small_tasks.record_aim("aim.npz")
    clone("aim.npz", "policy=gaussian", "network.width=32", *small_tasks.AIM_AS_RECORDED)
    task = small_tasks.task("Aim", 4, success=False, exact=True, bias=0.15, offset=1)
    tune(task, 60)
    assert score("tuned", task)["return"] > 1.46


@pytest.mark.slow
def test_an_absurd_reward_does_not_stop_learning(capsys):
    small_tasks.record_dock("dock.npz")
    clone("dock.npz", "network.width=64")
    tune(small_tasks.task("Dock", 40, spike=-1e8), 40)
    assert score("tuned", DOCK)["success"] > 0.8
    assert "A reward of -1e+08" in capsys.readouterr().err
