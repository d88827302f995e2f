"""Failures, idle stretches and clocks are left out of cloning, and waits are not."""

import shutil
from pathlib import Path

import gymnasium
import h5py
import numpy as np
import pytest
import torch
import yaml
from gymnasium.spaces import Box

import policytune
from policytune import UserError
from policytune.agent.dataset.cleaning.clean import clean
from policytune.agent.dataset.cleaning.config import CleaningConfig
from policytune.agent.dataset.episodes import Episodes
from policytune.agent.pretrain.pretrain_agent import PretrainAgent
from policytune.agent.pretrain.sampling import keep_shares

from .dataset_files import read_dataset
from .helpers import ROOT, SHARED, metrics, needs_shared
from .test_data_memory import peak_bytes

QUICK = ["wandb=null", "n_threads=1", "device=cpu", "network.width=8", "train.n_epochs=1"]
RIGHT, UP, REST = (1, 0), (0, 1), (0, 0)


def walk(*legs):
    """States and actions of a point that takes each (action, steps) in turn."""
    actions = np.float32([action for action, steps in legs for _ in range(steps)])
    return 0.05 * (actions.cumsum(0) - actions), actions


def joined(walks, **more):
    states, actions = (
        np.concatenate(parts, dtype=np.float32) for parts in zip(*walks, strict=True)
    )
    return Episodes({"state": states, **more}, actions, np.array([len(x) for x, _ in walks]))


def lengths(episodes, **switches):
    return clean(episodes, CleaningConfig(**switches)).kept.lengths.tolist()


def save(path, episodes, **more):
    arrays = {"states": episodes.obs["state"], "actions": episodes.actions, "format_version": 1}
    np.savez(path, **arrays, traj_lengths=episodes.lengths, **more)


def agent(*keys):
    return PretrainAgent(policytune.load_config("pretrain", [*QUICK, "dataset.held_out=0", *keys]))


def test_an_idle_start_goes_and_a_short_pause_and_the_final_hold_stay():
    episodes = joined([walk((REST, n), (RIGHT, 20), (REST, 30)) for n in (0, 9, 10, 2000)])
    assert lengths(episodes) == [50, 59, 50, 50]
    assert lengths(episodes, idle=False) == [50, 59, 60, 2050]


def test_an_idle_start_is_found_under_sensor_noise_with_targets_that_start_slowly():
    rng, time = np.random.default_rng(0), np.linspace(0, 1, 100)
    path = np.r_[np.zeros(150), 10 * time**3 - 15 * time**4 + 6 * time**5]
    walks = []
    for goal in rng.uniform(0.5, 1, 10):
        targets = np.c_[goal * path, 0 * path]  # the second joint is never used
        seen = np.c_[np.roll(targets, 1, 0), 50 * np.diff(targets, axis=0, prepend=0)]
        seen[0] = 0
        noise = rng.normal(0, 1, (250, 6)) * [1e-3, 1e-3, 0.01, 0.01, 5e-4, 5e-4]
        walks.append((seen + noise[:, :4], targets + noise[:, 4:]))
    assert all(85 <= length <= 100 for length in lengths(joined(walks)))


@pytest.mark.parametrize("delay", [0, 6])
def test_a_wait_for_something_that_is_seen_stays(delay):
    walks = [walk((REST, n + delay), (RIGHT, 20)) for n in (30, 45, 600)]
    steps = [np.arange(len(actions)) - (len(actions) - 20 - delay) for _, actions in walks]
    since = np.concatenate(steps)[:, None]
    whole = joined(walks).lengths.tolist()
    assert lengths(joined(walks, light=np.float32(since >= 0))) == whole
    assert lengths(joined(walks, timer=np.float32(since)))[2] == whole[2]
    frames = np.random.default_rng(0).integers(20, 30, (len(since), 32, 32, 3), np.uint8)
    assert lengths(joined(walks, camera=frames)) == [20] * 3
    frames[since[:, 0] >= 0, :3, :3, 1] = 255
    assert lengths(joined(walks, camera=frames)) == whole


def test_a_pause_stays_if_most_episodes_make_it_at_a_like_point():
    between_stages = [walk((RIGHT, n), (REST, 25), (UP, 20)) for n in (10, 20, 30, 40)]
    assert lengths(joined(between_stages)) == [55, 65, 75, 85]
    at_a_gate = [walk((RIGHT, 20), (REST, n), (RIGHT, 20)) for n in (20, 20, 30, 500)]
    assert lengths(joined(at_a_gate)) == [60, 60, 70, 80]  # twice the quick ones' is enough
    anywhere = [walk((RIGHT, n), (REST, 25), (RIGHT, 50 - n)) for n in (10, 20, 30, 40)]
    assert lengths(joined(anywhere)) == [50] * 4
    seldom = [walk((RIGHT, 20), (REST, n), (UP, 20)) for n in (0, 0, 0, 25)]
    assert lengths(joined(seldom)) == [40] * 4


def test_a_noisy_hold_at_the_goal_is_not_idle():
    states, actions = walk((RIGHT, 20), (UP, 20), (REST, 60))
    twitching = actions.copy()
    twitching[80] = 0.05
    assert lengths(joined([(states, twitching), *[(states, actions)] * 3])) == [100] * 4


def test_slow_work_is_not_idle():
    slow = [walk((RIGHT, 20), ((0.02, 0), n), (UP, 20)) for n in (0, 0, 0, 600)]
    assert lengths(joined(slow)) == [40, 40, 40, 640]


def ramp(start, stop, n):
    time = np.linspace(0, 1, n)
    return start + (stop - start) * (3 * time**2 - 2 * time**3)


@pytest.mark.parametrize("noise", [0, 1e-4])
@pytest.mark.parametrize("deltas", [False, True])
def test_an_insertion_is_not_idle_and_a_long_hold_after_it_is(deltas, noise):
    def insertion(n_slow, n_held):
        """Down by 40 cm, and then by 5 mm."""
        slow = np.linspace(0.1, 0.095, n_slow)
        path = np.r_[np.linspace(0.5, 0.1, 40), slow, [0.095] * n_held, ramp(0.095, 0.5, 40)]
        seen = path[:-1] + np.random.default_rng(n_slow).normal(0, noise, len(path) - 1)
        return seen[:, None], (np.diff(path) if deltas else path[1:])[:, None]

    for slow_steps in ([200] * 4, [60, 0, 0, 0]):
        episodes = joined([insertion(n, 0) for n in slow_steps])
        assert lengths(episodes) == episodes.lengths.tolist()
    episodes = joined([insertion(100, 400), *[insertion(0, 0)] * 3])
    kept = clean(episodes, CleaningConfig()).kept
    assert kept.rows[:140].tolist() == list(range(140)) and kept.lengths[0] < 220


def test_a_state_that_drifts_with_no_command_is_idle():
    states, actions = walk((REST, 100), (RIGHT, 20))
    states[:, 0] += 1e-4 * np.arange(120)
    assert lengths(joined([(states, actions)] * 3)) == [20] * 3


@pytest.mark.parametrize("deltas", [False, True])
def test_a_press_that_is_held_before_backing_out_stays(deltas):
    def episodes(then):
        walks = [walk((RIGHT, n), (REST, 25), (then, 10)) for n in (10, 20, 30, 40)]
        return joined([(x, moves if deltas else x + 0.05 * moves) for x, moves in walks])

    assert lengths(episodes((-1, 0))) == [45, 55, 65, 75]
    assert lengths(episodes(RIGHT)) == pytest.approx([20, 30, 40, 50], abs=1)


@pytest.mark.parametrize("form", ["angle", "quaternion", "rotation vector"])
def test_an_idle_start_is_found_though_a_rotation_flickers_across_its_cut(form):
    rng, walks = np.random.default_rng(0), []
    for goal in rng.uniform(-0.5, 0.5, 10):
        time = np.r_[np.zeros(100), np.linspace(0, 1, 31)]
        angle = ((goal * time + rng.normal(0, 3e-4, 131)) % (2 * np.pi) - np.pi)[:, None]
        axis = np.array([0.6, 0.8, 0])
        quaternion = np.c_[np.sin(angle / 2) * axis, np.cos(angle / 2)]
        turn = {"angle": angle, "quaternion": quaternion, "rotation vector": angle * axis}[form]
        poses = np.c_[0.3 * time, turn]
        walks.append((poses[:-1], poses[1:]))
    assert lengths(joined(walks)) == [30] * 10
    assert lengths(joined(walks), rotations=False) == [30] * 10


def test_a_weighted_dataset_is_lost_neither_as_failures_nor_to_validation(capsys):
    save("sim.npz", joined([walk((RIGHT, 5))] * 12), success=[False] + [True] * 11)
    save("real.npz", joined([walk((UP, 5))]), success=[False])
    keys = ["dataset.path=[sim.npz,real.npz]", "dataset.held_out=0.5"]
    for seed in range(4):
        pretraining = agent(*keys, "dataset.weights=[1,1]", f"seed={seed}")
        assert pretraining.train_rows[-5:].tolist() == [55, 56, 57, 58, 59]
    pretraining.run()
    assert (
        "2 of 13 episodes are flagged as failures in the dataset, and 1 are"
        in capsys.readouterr().out
    )
    assert len(agent(*keys).windows.episode) == 55


def test_a_glitch_is_placed_by_the_files_own_episode_number(capsys):
    Path("d").mkdir()
    for number in range(10, 30):
        states = np.sin(np.arange(100.0) / 10 + number)[:, None]
        states[50] += 500 * (number == 17)
        np.savez(f"d/episode_{number}.npz", states=states, actions=np.cos(states))
    agent("dataset.path=d")
    assert "step 50 of episode 17 " in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("n_good", "n_failed", "n_kept"), [(6, 4, 6), (1, 1, 1), (10, 90, 10), (9, 91, 100), (0, 2, 2)]
)
def test_failures_go_unless_too_few_remain(n_good, n_failed, n_kept):
    episodes = joined([walk((RIGHT, 3))] * (n_good + n_failed))
    episodes.failed = np.arange(n_good + n_failed) >= n_good
    assert len(lengths(episodes)) == n_kept
    assert len(lengths(episodes, failures=False)) == n_good + n_failed


def test_pretraining_sees_only_the_kept_steps_and_says_so(capsys):
    walks = [walk((REST, 40), (RIGHT, 3), (UP, 2)), walk(((-9, 0), 5)), walk((UP, 2), (RIGHT, 2))]
    save("demos.npz", joined(walks), success=[True, False, True])
    pretraining = agent("dataset.path=demos.npz", "policy.cond_steps=2", "policy.horizon_steps=3")
    obs, chunks = pretraining.windows[pretraining.train_rows]
    # The failure's -9 does not set the scaling, so a rest is -1 and a move is 1.
    assert len(chunks) == 9 and chunks[0, :, 0].tolist() == [1, 1, 1]
    assert chunks[4, :, 0].tolist() == [-1, -1, -1] and chunks[5, :, 0].tolist() == [-1, -1, 1]
    assert obs["state"][5].tolist() == [[0, 0], [0, 0]]
    pretraining.run()
    said = capsys.readouterr().out
    assert "1 of 3 episodes are flagged as failures in the dataset, and are left out" in said
    assert "40 idle steps (82%) are trimmed from 1 of 2 episodes" in said


def test_cameras_are_checked_in_the_file_and_stay_in_step_with_the_actions():
    episodes = joined([walk((REST, 20), (RIGHT, 5))] * 3)
    frames = (50 * episodes.obs["state"][:, 0] / 0.05).round().astype(np.uint8)
    frames[25:45] = 99  # the second episode waits for its view to change
    arrays = {"images": np.tile(frames[:, None, None, None], (8, 8, 3))}
    np.savez("demos.npz", **arrays, actions=episodes.actions, traj_lengths=episodes.lengths)
    pretraining = agent("dataset.path=demos.npz", "dataset.episodes=[1,2]")
    seen = pretraining.windows[pretraining.train_rows][0]["image"][:, 0, 0, 0, 0]
    assert seen.tolist() == [99] * 20 + [0, 50, 100, 150, 200] * 2


def test_a_clock_neither_hides_an_idle_start_nor_reaches_the_policy():
    states, actions = walk((REST, 40), (RIGHT, 10), (UP, 10))
    with h5py.File("raw.hdf5", "w") as file:
        file["data/demo_1/states"] = np.c_[0.05 * np.arange(60), states]
        file["data/demo_1/actions"] = actions
    pretraining = agent("dataset.path=raw.hdf5")
    assert len(pretraining.train_rows) == 20
    early, late = ({"states": torch.tensor([[[time, 0.2, 0.1]]])} for time in (0.0, 9.0))
    assert pretraining.policy.encoder(early).equal(pretraining.policy.encoder(late))
    encoder = agent("dataset.path=raw.hdf5", "dataset.clean.clock=false").policy.encoder
    assert not encoder(early).equal(encoder(late))


def test_datasets_keep_their_shares_of_the_batches_after_cleaning():
    ones, datasets = np.ones(3), np.array([0, 0, 1])
    weights = keep_shares(ones, datasets, np.array([10, 10, 20]), np.array([5, 0, 20]))
    assert weights.tolist() == [4, 4, 1]
    save("idle.npz", joined([walk((REST, 80), (RIGHT, 20))] * 10))
    save("busy.npz", joined([walk((UP, 100))] * 30))
    pretraining = agent("dataset.path=[idle.npz,busy.npz]", "dataset.weights=[3,1]")
    rows = pretraining._epoch_rows()
    assert len(rows) == 3200 and (rows < 200).float().mean() == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize("again", [["resume=run"], ["resume=auto", "logdir=run"]], ids=" ".join)
def test_a_run_of_the_first_release_resumes_on_uncleaned_data(again):
    save("demos.npz", joined([walk((REST, 40), (RIGHT, 20))] * 4))
    keys = [*QUICK[:-1], "dataset.path=demos.npz", "train.batch_size=32"]
    policytune.run(
        "pretrain", [*keys, "train.n_epochs=1", "logdir=run", "dataset.clean.idle=false"]
    )
    record = yaml.safe_load((config := Path("run/config.yaml")).read_text())
    for name in ("clean", "task", "weights"):
        del record["dataset"][name]
    config.write_text(yaml.safe_dump({**record, "format_version": 1}))
    shutil.copytree("run", "other")
    for n_epochs in (2, 3):  # the second time, its config.yaml is of today's version
        policytune.run("pretrain", [*keys, *again, f"train.n_epochs={n_epochs}"])
    assert [row["itr"] for row in metrics("run")] == [1, 2, 3]
    with pytest.raises(UserError, match=r"dataset.clean.idle=True \(was False\)"):
        policytune.run("pretrain", ["resume=other", "train.n_epochs=2", "dataset.clean.idle=true"])


def test_recipes_do_not_clean():
    cfg = policytune.load_config("quickstart", ["experiment=door", "dataset.path=."])
    assert not any(vars(cfg.dataset.clean).values())


def test_cleaning_makes_no_copy():
    episodes = joined([walk((REST, 300), (RIGHT, 350), (UP, 350))] * 200)
    state = episodes.obs["state"] = np.tile(episodes.obs["state"], 20)
    state[:, 5] = (state[:, 0] + np.pi) % (2 * np.pi) - np.pi
    cleanings = []
    peak = peak_bytes(lambda: cleanings.append(clean(episodes, CleaningConfig())))
    assert cleanings[0].rotations and cleanings[0].kept.n_steps == 200 * 700
    assert peak < 0.2 * state.nbytes


@pytest.mark.parametrize(
    "path",
    [
        ROOT / "cfg/data/hopper.npz",
        *(
            pytest.param(SHARED / "data" / name, marks=needs_shared)
            for name in ("minari_door", "d3rlpy_pendulum", "d4rl_maze2d", "imitation_npz")
        ),
    ],
    ids=lambda path: path.name,
)
def test_good_data_is_left_as_it_is(path):
    cleaning = clean(read_dataset(path), CleaningConfig())
    assert cleaning.kept.rows is None and not cleaning.rotations


class Crossing(gymnasium.Env):
    """A walk to 1 that fails if it begins before a light turns on."""

    observation_space, action_space = Box(-2, 2, (2,)), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.red = 0.0, self.np_random.integers(30, 60)
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.place += 0.05 * float(action[0])
        early, won = self.red > 0 and self.place > 0.3, self.place > 1
        self.red -= 1
        seen = np.float32([self.place, self.red <= 0])
        return seen, float(won), bool(won or early), False, {"success": won}


def test_a_clone_waits_for_the_light_and_not_for_the_demonstrator(capsys):
    env, walks = Crossing(), []
    for seed in range(30):
        seen, ended, steps, dawdle = env.reset(seed=seed)[0], False, [], 150 * (seed % 2)
        while not ended:
            dawdle -= seen[1]
            steps.append((seen, np.float32([seen[1] and dawdle < 0])))
            seen, _, ended, _, _ = env.step(steps[-1][1])
        walks.append(tuple(map(np.array, zip(*steps, strict=True))))
    save("demos.npz", joined(walks))
    keys = ["task=gym", "env._target_=tests.test_cleaning.Crossing", "env.max_episode_steps=100"]
    keys += ["env.success_key=success", "dataset.path=demos.npz", "policy=gaussian", *QUICK[:3]]
    keys += ["network.width=32", "train.n_batches=400", "n_episodes=40"]
    assert policytune.run("pretrain", keys)["final"]["success"] > 0.9
    assert "trimmed from 15 of 30 episodes" in capsys.readouterr().out
