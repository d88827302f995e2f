import signal

import gymnasium
import h5py
import numpy as np
import pytest
import torch

import policytune
from policytune import UserError
from policytune.agent.pretrain import pretrain_agent
from policytune.agent.pretrain.pretrain_agent import PretrainAgent
from policytune.util.errors import RunError

from .dataset_files import read_dataset
from .helpers import SHARED, SMALL, metrics, needs_shared, weights

STATES = np.array([[0, 7], [1, 7], [2, 7], [3, 7], [4, 7]], np.float32)
ACTIONS = np.array([[10, 3], [20, 3], [30, 3], [40, 3], [50, 3]], np.float32)


def write(**changes):
    arrays = {"states": STATES, "actions": ACTIONS, "traj_lengths": [3, 2], **changes}
    np.savez("data.npz", **{name: array for name, array in arrays.items() if array is not None})
    return "data.npz"


def pretrainer(*overrides):
    keys = [f"dataset.path={write()}", "network.width=8", "logdir=run", *SMALL, *overrides]
    return PretrainAgent(policytune.load_config("pretrain", keys))


def test_windows_stay_inside_their_episode():
    agent = pretrainer("policy.cond_steps=2", "policy.horizon_steps=3", "dataset.held_out=0.5")
    obs, chunks = agent.windows[torch.arange(5)]
    assert obs["state"][..., 0].tolist() == [[0, 0], [0, 1], [1, 2], [3, 3], [3, 4]]
    raw = agent.policy.to_raw(chunks, obs)[..., 0]
    assert raw.tolist() == [[10, 20, 30], [20, 30, 30], [30, 30, 30], [40, 50, 50], [50, 50, 50]]
    split = sorted([sorted(agent.train_rows.tolist()), sorted(agent.held_out_rows.tolist())])
    assert split == [[0, 1, 2], [3, 4]]


def test_none_of_a_few_episodes_is_held_out():
    assert pretrainer().train_rows.tolist() == [0, 1, 2, 3, 4]


def test_constant_dimensions_survive_and_no_task_is_needed():
    result = pretrainer("train.n_epochs=3", "dataset.held_out=0.5").run()
    assert result["final"] is None and np.isfinite(metrics("run")[-1]["val_loss"])
    chunk = policytune.load_policy("run").plan([[[2, 7.01]]])
    np.testing.assert_allclose(chunk[..., 1], 3, atol=1e-5)
    assert 10 <= chunk[..., 0].min() <= chunk[..., 0].max() <= 50.001


def test_the_saved_policy_is_the_moving_average():
    agent = pretrainer("train.ema_decay=0.05", "policy=gaussian")
    start = agent.learner.log_std.detach().clone()
    agent.run_iteration()
    assert not torch.equal(agent.learner.log_std, start)
    torch.testing.assert_close(
        agent.policy.log_std, 0.95 * agent.learner.log_std, atol=1e-9, rtol=1e-4
    )


def test_a_gradient_that_is_not_finite_never_reaches_the_weights():
    agent = pretrainer("train.batch_size=1", "dataset.held_out=0")
    factors = iter([1, np.nan, 1, np.inf, 1, *[np.nan] * 10])
    last = list(agent.learner.parameters())[-1]
    last.register_hook(lambda gradient: gradient * next(factors))
    row = agent.run_iteration()
    assert row["skipped_steps"] == 2 and np.isfinite(row["train_loss"])
    before = weights(agent.learner)
    assert agent.run_iteration()["skipped_steps"] == 5
    with pytest.raises(RunError, match="10 batches in a row"):
        agent.run_iteration()
    assert torch.equal(weights(agent.learner), before) and weights(agent.policy).isfinite().all()


@pytest.mark.parametrize(("patience", "batches"), [(0, 1), (60, 5)])
def test_a_signal_cuts_only_a_long_epoch_short(monkeypatch, patience, batches):
    monkeypatch.setattr(pretrain_agent, "_MOST_SECONDS_TO_STOP", patience)
    agent = pretrainer("train.batch_size=1", "dataset.held_out=0")
    agent._stop.signal = signal.SIGTERM
    agent.run_iteration()
    assert agent.batches == batches


def test_cosine_cycles_are_counted_in_epochs():
    cycle = ["train.lr_scheduler={first_cycle_steps:2,min_lr:2e-4}", "train.n_epochs=3"]
    pretrainer(*cycle).run()
    assert [row["learning_rate"] for row in metrics("run")] == pytest.approx([1e-3, 6e-4, 1e-3])


def test_dppo_scaling_is_undone():
    path = write(states=np.linspace([-1, -1], [1, 1], 5), actions=np.zeros((5, 2)))
    with pytest.raises(UserError, match="normalization_path"):
        read_dataset(path)
    ranges = {"obs_min": [0, 10], "obs_max": [4, 30], "action_min": [0, -4], "action_max": [2, 0]}
    np.savez("normalization.npz", **ranges)
    episodes = read_dataset(path)
    np.testing.assert_allclose(episodes.obs["state"][1], [1, 15], atol=1e-5)
    assert episodes.actions[0].tolist() == [1, -2]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"actions": np.where(ACTIONS == 50, np.nan, ACTIONS)}, "NaN.*step 1 of episode 1"),
        ({"states": STATES.astype(float) * 1e300}, "'state' holds NaN or infinity"),
        ({"traj_lengths": [3, 3]}, "add up to 6"),
        ({"traj_lengths": [6, -1]}, "not negative"),
        ({"traj_lengths": []}, "no episodes"),
        ({"actions": None}, "no actions array"),
        ({"actions": np.array([{}] * 5)}, "pickled"),
        ({"actions": ["a"] * 5}, "must be numbers"),
        ({"format_version": 2}, "format version 2"),
    ],
)
def test_bad_data_is_refused(changes, message):
    with pytest.raises(UserError, match=message):
        read_dataset(write(**changes))


def test_ordinary_variations_are_read():
    extra = {"infos": np.array([{}]), "traj_lengths": [3.0, 0.0, 2.0]}
    episodes = read_dataset(write(states=np.arange(5), actions=np.ones(5), **extra))
    assert episodes.obs["state"].shape == episodes.actions.shape == (5, 1)
    assert episodes.lengths.tolist() == [3, 2]


def write_minari(folder):
    (folder / "data").mkdir(parents=True)
    with h5py.File(folder / "data" / "main_data.hdf5", "w") as file:
        for number, rows in ((10, slice(3, 5)), (2, slice(0, 3))):
            file[f"episode_{number}/observations/arm/angle"] = np.vstack([STATES[rows], [9, 9]])
            file[f"episode_{number}/actions"] = ACTIONS[rows]
    return folder / "data" / "main_data.hdf5"


def test_minari_is_found_ordered_and_trimmed(tmp_path):
    write_minari(tmp_path / "store" / "reach-v0")
    episodes = read_dataset(tmp_path / "store")
    np.testing.assert_array_equal(episodes.obs["arm/angle"], STATES)
    np.testing.assert_array_equal(episodes.actions, ACTIONS)


def test_collect_records_every_step_inside_a_chunk(base):
    score = policytune.run("collect", [f"checkpoint={base}", "n_episodes=40", "logdir=demos"])
    episodes = read_dataset("demos")
    assert len(episodes.lengths) == 40 and episodes.mean_return == pytest.approx(score["return"])
    env = gymnasium.make("examples.obstacle:Obstacle-v0").unwrapped
    for row in np.setdiff1d(np.arange(len(episodes.actions)), episodes.lengths.cumsum() - 1):
        env.position = episodes.obs["state"][row]
        after = env.step(episodes.actions[row])[0]
        np.testing.assert_allclose(after, episodes.obs["state"][row + 1], atol=1e-6)


@needs_shared
def test_door_is_fine_tuned_with_the_settings_of_any_other_task():
    pytest.importorskip("gymnasium_robotics")
    keys = [f"dataset.path={SHARED / 'data' / 'minari_door'}", "train.n_epochs=1", "logdir=base"]
    result = policytune.run("pretrain", ["task=door", *keys, *SMALL, "network.width=32"])
    assert result["final"]["success"] == 0
    cfg = policytune.load_config("finetune", ["base_policy_path=base"])
    other = policytune.load_config("finetune", ["base_policy_path=base", "task=hopper"])
    assert cfg.env.task == "door" and (cfg.train, cfg.policy) == (other.train, other.policy)
