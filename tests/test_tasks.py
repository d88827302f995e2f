"""Task files: key mapping, success options, one's own environment, starts and images."""

import json
from contextlib import closing
from pathlib import Path

import gymnasium
import h5py
import numpy as np
import pytest
import torch

import policytune
from policytune import UserError
from policytune.agent.env import render
from policytune.agent.env.base import View
from policytune.agent.env.config import EnvConfig
from policytune.agent.env.make import (
    describe_env,
    make_env,
    make_renderable_env,
    task_spec,
    time_limit,
)
from policytune.agent.env.single import SingleEnv
from policytune.agent.env.spaces import to_simulator
from policytune.agent.run.overrides import task_overrides
from policytune.util.schema import parse

from .helpers import SHARED, SHORT, SMALL, metrics, needs_shared
from .toy_envs import Counter, Studio

STUDIO, PUSHT = "tests.toy_envs:Studio-v0", "policytune/PushT-v0"
PUSHT_DATA = SHARED / "data/pusht_zarr/pusht_cchi_v7_replay.zarr"


def single(name=STUDIO, view=None, **keys):
    cfg = parse(EnvConfig, {"name": name, **keys}, "env.")
    env = SingleEnv(make_env(cfg, task_spec(cfg)), cfg, view)
    env.reset(0)
    return closing(env)


def task(name):
    return policytune.load_config("ppo", [f"task={name}", "policy=gaussian"]).env


def test_keys_are_joined_cut_flipped_cropped_and_resized():
    obs_map = {
        "observation.state": ["arm/joints[1:3]", "count", "arm/mode"],
        "mode": "arm/mode",
        "corner": {"camera": "scan", "flip": "vertical", "crop": [0, 1, 2, 3]},
        "small": {"camera": "scan", "flip": "horizontal", "crop": [0, 0, 2, 4], "resize": [1, 2]},
        "view": "render",
    }
    with single(obs_map=obs_map) as env:
        env.step(np.zeros((5, 1)))
        seen = {name: array[0] for name, array in env.observe().items()}
    assert seen["observation.state"].tolist() == [2, 3, 5, 0, 1]
    assert seen["corner"][..., 0].tolist() == [[62, 64, 66], [50, 52, 54]]
    assert seen["small"][..., 0].tolist() == [[15, 11]] and (seen["view"] == 5).all()
    spaces = describe_env(EnvConfig(name=STUDIO, obs_map=obs_map))
    assert spaces.obs == {name: list(array.shape) for name, array in seen.items()}
    assert spaces.images == ["corner", "small", "view"] and spaces.one_hot == {"mode": [[0, 2]]}


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("cuont", "Did you mean count"),
        (["count", "arm/joint"], "Did you mean arm/joints"),
        ("arm/joints[2:9]", "has 4 numbers"),
        ("count[", "cannot read"),
        ([], "cannot read"),
        (["count", "top"], "an image"),
        ({"camera": "count"}, "not a uint8 image"),
        ({"camera": "scan", "crop": [4, 0, 3, 3]}, "6 high and 6 wide"),
        ({"camera": "scan", "resize": [3]}, r"\[height, width\]"),
        ({"camera": "scan", "flip": "up"}, "vertical"),
        ({"resize": [3, 3]}, "names no image"),
    ],
)
def test_a_wrong_mapping_is_named(rule, message):
    with pytest.raises(UserError, match=f"env.obs_map.x.*{message}"):
        describe_env(EnvConfig(name=STUDIO, obs_map={"x": rule}))


def test_only_the_frames_in_the_history_are_drawn():
    with single(view=View(["top", "count"], 2)) as env:
        for history in ([3, 4], [7, 8], [9, 10]):  # the time limit cuts the last chunk short
            env.step(np.zeros((4, 1)))
            assert env.observe()["top"][:, 0, 0, 0].tolist() == history
        assert env.env.unwrapped.drawn == [0, 3, 4, 7, 8, 9, 10]
    with single(view=View(["top", "count"], 2), kwargs={"end": 2}) as env:
        env.step(np.zeros((6, 1)))
        assert env.observe()["top"][:, 0, 0, 0].tolist() == [2, 2]
        assert env.observe()["count"][:, 0].tolist() == [1, 2]
    with single(view=View(["count"], 2)) as env:
        env.step(np.zeros((4, 1)))
        assert env.env.unwrapped.drawn == []


@pytest.mark.parametrize(
    ("keys", "outcome"),
    [
        ({}, (4, 4, False, False, True)),
        ({"end_on_success": True}, (2, 2, True, False, True)),
        ({"reward_from_success": True}, (1, 4, False, False, True)),
        ({"success_at_end": True, "max_episode_steps": 3}, (3, 3, False, True, False)),
        ({"success_at_end": True, "max_episode_steps": 2}, (2, 2, False, True, True)),
    ],
)
def test_success_options(keys, outcome):
    with single(success_key="at_two", **keys) as env:
        assert env.step(np.zeros((4, 1))) == (*outcome, outcome[0])


def test_a_task_is_built_once_to_describe_it():
    built = []
    gymnasium.register("Tallied-v0", lambda end=None: built.append(end) or Studio(end))
    for end in (3, 3, 4):
        describe_env(EnvConfig(name="Tallied-v0", kwargs={"end": end}, n_envs=len(built) + 2))
    assert built == [3, 4]


def test_a_deployed_policy_keeps_to_the_bounds_that_there_are():
    keys = ["env._target_=tests.toy_envs.HalfBounded", "env.max_episode_steps=5", "logdir=a"]
    policytune.run("ppo", [*keys, *SHORT])
    content = torch.load("a/checkpoint/best.pt")
    weights = content["policy"]["weights"]
    assert weights["action_scaler.centre"].tolist() == [4, 0, 0]
    assert weights["action_scaler.radius"].tolist() == [2, 1, 1]
    weights["action_scaler.centre"].fill_(-100)
    torch.save(content, "low.pt")
    action = policytune.load_policy("low.pt").act(np.zeros(1))
    assert action[:2].tolist() == [2, 0] and action[2] < -90


def test_a_checkpoint_names_a_function_only_if_the_user_does_too():
    target = "env._target_=tests.toy_envs.counter"
    policytune.run("ppo", ["task=gym", target, "env.kwargs.end=3", *SHORT, "logdir=a"])
    with pytest.raises(UserError, match=f"add {target}"):
        policytune.run("eval", ["checkpoint=a"])
    assert policytune.run("eval", ["checkpoint=a", target, "n_episodes=2"])["return"] == 3

    content = torch.load("a/checkpoint/best.pt")
    for path, kwargs in [
        ("os.mkdir", {"path": "made"}),
        ("io.FileIO", {"file": "made", "mode": "w"}),
    ]:
        content["env"].update(name=path, _target_=path, kwargs=kwargs)
        torch.save(content, "edited.pt")
        with pytest.raises(UserError, match=path):
            policytune.run("eval", ["checkpoint=edited.pt"])
    assert not Path("made").exists()


def test_a_suggested_command_names_the_same_task():
    given = ["task=gym", "env._target_=tests.toy_envs.Studio", "env.max_episode_steps=4"]
    given += ["env.obs_map={a.b:['arm/joints[0:2]',count],c:{camera:top,resize:[4,4]}}"]
    for keys in (given, ["task=door", "env.success_key=null"], ["task=pusht", "env.transforms=[]"]):
        env = policytune.load_config("ppo", [*keys, "policy=gaussian"]).env
        assert policytune.load_config("ppo", [*task_overrides(env), "policy=gaussian"]).env == env


@pytest.mark.parametrize("name", ["Hopper-v5", "HalfCheetah-v5", "Pendulum-v1", "CartPole-v1"])
def test_an_episode_replays_from_its_first_observation_or_its_seed(name):
    with single(name) as env:
        env.reset(7)
        first, actions = env.observe()["state"][0], np.ones((5, *(env.action_space.shape or [1])))
        env.step(actions)
        last = env.observe()["state"]
        for start in ({"obs": {"state": first}}, {"seed": 7}):
            assert env.start_at(start)
            env.step(actions)
            np.testing.assert_allclose(env.observe()["state"], last, atol=1e-4)
        assert not env.start_at({"obs": {"state": np.zeros(30)}})


def test_ones_own_start_passes_through_wrappers_that_allow_it():
    start = {"obs": {"count": 4}}
    with single(wrappers=["gymnasium.wrappers.FlattenObservation"]) as env:
        assert env.start_at(start) and env.observe()["state"][0, 0] == 4
    stack = {"_target_": "gymnasium.wrappers.FrameStackObservation", "stack_size": 2}
    with single(wrappers=[stack]) as env:
        assert not env.start_at(start)


def test_an_environment_that_only_resembles_mujoco_has_no_start():
    methods = {"set_state": None, "_get_obs": None, "_state_space": Counter().observation_space}
    gymnasium.register("Lookalike-v0", type("Lookalike", (Counter,), methods))
    with single("Lookalike-v0") as env:
        assert not env.start_at({"obs": {"state": np.zeros(1)}})


def test_whole_number_actions_are_rounded():
    space = gymnasium.spaces.Box(-3, 3, (3,), np.int64)
    assert to_simulator(np.array([[[0.9, -1.6, 7.0]]]), space).tolist() == [[[1, -2, 3]]]


def robomimic_task(*keys, name="Lift", lengths=(5,), masks=(), **kwargs):
    with h5py.File("old.hdf5", "w") as file:
        recorded = {"env_name": name, "env_version": "1.4.1", "env_kwargs": kwargs}
        file.create_group("data").attrs["env_args"] = json.dumps(recorded)
        for number, length in enumerate(lengths):
            for array in ("obs/object", "actions", "actions_abs"):
                file[f"data/demo_{number}/{array}"] = np.zeros((length, 1))
        for mask in masks:
            file[f"mask/{mask}"] = [b"demo_0"]
    return policytune.load_config("pretrain", ["dataset.path=old.hdf5", *keys]).env


@pytest.mark.parametrize(
    ("data", "limit"),
    [
        ({}, 400),
        ({"name": "ToolHang"}, 700),
        ({"name": "TwoArmTransport"}, 700),
        ({"name": "TwoArmTransport", "masks": ["better"]}, 1100),
        ({"masks": ["train", "worse"]}, 500),
        ({"lengths": [820] * 9 + [3000]}, 900),
    ],
)
def test_robosuites_time_limit_follows_the_task_and_the_data(data, limit):
    assert time_limit(robomimic_task("task=robosuite", **data)) == limit
    assert time_limit(robomimic_task("task=robosuite", "env.max_episode_steps=9", **data)) == 9


def test_a_files_controller_is_made_absolute_and_keeps_its_other_settings():
    arm = {"type": "OSC_POSE", "kp": 70, "control_delta": True}
    typed = "env.kwargs.controller_configs.control_delta=false"
    wanted = {**arm, "control_delta": False}
    env = robomimic_task("task=robosuite", typed, controller_configs=arm)
    assert env.kwargs["controller_configs"] == wanted
    for key, config in [("actions", arm), ("actions_abs", wanted)]:
        keys = ["task=robosuite", f"dataset.action_keys=[{key}]"]
        env = robomimic_task(*keys, controller_configs=arm)
        assert env.kwargs["controller_configs"] == config


def test_robosuite_takes_its_arguments_and_version_from_the_file():
    def kwargs(*keys):
        return robomimic_task(*keys, robots=["Sawyer"]).kwargs

    lift = {"env_name": "Lift", "env_version": "1.4.1"}
    assert kwargs("task=robosuite") == {**lift, "robots": ["Sawyer"]}
    assert kwargs("task=lift") == {**lift, "robots": "Panda"}
    assert "env_version" not in kwargs("task=lift", "env.kwargs.env_name=Stack")


@pytest.mark.parametrize("name", ["door", "hammer", "pen", "relocate"])
def test_adroit_tasks_report_success_and_start_from_a_state(name):
    pytest.importorskip("gymnasium_robotics")
    with single(task(name).name) as env:
        first, state = env.observe()["state"], env.env.unwrapped.get_env_state()
        assert describe_env(task(name)).obs["state"] == [first.size]
        assert env.start_at({"seed": 5, "infos": state})
        np.testing.assert_allclose(env.observe()["state"], first, atol=1e-5)


def test_pusht_moves_as_the_library_does_and_reports_the_best_reward():
    pytest.importorskip("gym_pusht")
    rng, theirs = np.random.default_rng(0), gymnasium.make("gym_pusht/PushT-v0")
    with single(PUSHT, success_key="success", max_episode_steps=100) as env:
        scores = []
        for seed in range(3):
            state, rewards = env.env.reset(seed=seed)[0], []
            theirs.reset(seed=seed)
            total = theirs.unwrapped._get_coverage() / 0.95
            for _ in range(100):
                action = (state[2:4] + rng.normal(0, 60, 2)).clip(0, 512).astype(np.float32)
                state, reward, *_, info = env.env.step(action)
                their_state, their_reward, *_, their_info = theirs.step(action)
                assert (state == their_state).all()
                # The library adds up the block's parts in the order of a set.
                assert info["coverage"] == pytest.approx(their_info["coverage"], abs=1e-12)
                total, rewards = total + reward, [*rewards, their_reward]
                assert total == pytest.approx(their_reward)  # the time limit pays nothing back
            assert info["reported_return"] == pytest.approx(max(rewards))
            scores.append((max(rewards), rewards[-1]))
        assert any(best > last for best, last in scores)
        assert env.start_at({"obs": {"state": [50, 50, 256, 256, np.pi / 4]}})
        assert env.step(np.full((3, 2), 50.0))[1:] == (1, True, False, True, 1)


@pytest.mark.parametrize("bonus", [0, 1])
def test_pusht_pays_more_for_succeeding_than_for_hovering_or_spoiling(bonus):
    pytest.importorskip("gym_pusht")
    goal = np.array([256, 256, np.pi / 4])
    near, far = goal + np.array([3, 0, 0]), goal + np.array([60, 0, 0])
    keys = {"success_key": "success", "max_episode_steps": 3, "kwargs": {"success_bonus": bonus}}
    with single(PUSHT, **keys) as env:

        def play(*poses):
            env.start_at({"obs": {"state": [50, 50, *near]}})
            outcomes = []
            for pose in poses:
                env.env.unwrapped._env.block.position = pose[:2].tolist()
                outcomes.append(env.step(np.full((1, 2), 50.0)))
            assert outcomes[-1].ended
            value = sum(0.9**t * each.reward for t, each in enumerate(outcomes))
            return value, sum(each.score for each in outcomes)

        hover, spoil = play(near, near, near), play(near, far, far)
        detour, succeed = play(near, far, goal), play(near, goal)
    assert spoil[0] < hover[0] == 0 < succeed[0] and detour[0] < succeed[0]
    assert 0.9 < hover[1] == spoil[1] < succeed[1] == 1
    assert succeed[0] == pytest.approx(0.9 * (1 - hover[1] + bonus))


@needs_shared
def test_pushts_demonstrations_replay_and_look_the_same():
    zarr, _ = pytest.importorskip("zarr"), pytest.importorskip("gym_pusht")
    data = zarr.open(PUSHT_DATA, mode="r")["data"]
    with single(PUSHT) as env:
        assert env.start_at({"obs": {"state": data["state"][0]}})
        env.step(data["action"][:120])
        seen = env.observe()
    np.testing.assert_allclose(seen["state"][0], data["state"][120], atol=0.1)
    assert np.abs(seen["img"][0] - data["img"][120]).mean() < 1


@pytest.mark.parametrize("name", ["pusht", "pusht_pixels"])
@pytest.mark.slow
def test_pusht_is_pretrained_and_finetuned(name):
    pytest.importorskip("gym_pusht")
    rng = np.random.default_rng(0)
    arrays = {"obs/state": rng.uniform(0, 512, (20, 5)), "actions": rng.uniform(0, 512, (20, 2))}
    arrays["obs/img"] = np.zeros((20, 96, 96, 3), np.uint8)
    np.savez("demos.npz", traj_lengths=[10, 10], **arrays)
    keys = [f"task={name}", "dataset.path=demos.npz", "train.n_epochs=1", "network.width=16"]
    policytune.run("pretrain", [*keys, *SMALL, "env.max_episode_steps=16", "logdir=a"])
    result = policytune.run(
        "finetune", ["base_policy_path=a", *SHORT, "train.n_steps=2", "logdir=b"]
    )
    assert result == json.loads(Path("b/result.json").read_text())
    assert metrics("b")[-1]["update_size"] > 0
    assert 0 <= result["final"]["return"] <= 1 and result["final"]["success"] == 0


def test_each_mujoco_environment_draws_its_own_scene_without_a_screen(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    size = {"width": 32, "height": 24}
    configs = [EnvConfig(name=name, kwargs=size) for name in ("Hopper-v5", "Reacher-v5")]
    with (
        make_renderable_env(configs[0], task_spec(configs[0])) as first,
        make_renderable_env(configs[1], task_spec(configs[1])) as second,
    ):
        first.reset(seed=0)
        second.reset(seed=0)
        frame = first.render()
        assert frame.shape == (24, 32, 3) and frame.std() > 10
        assert not np.array_equal(second.render(), frame)
        assert np.array_equal(first.render(), frame)


def test_what_cannot_draw_says_what_it_needs(monkeypatch):
    monkeypatch.setattr(render, "_works", lambda backend: False)
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    for name, message in [("Hopper-v5", "libosmesa6"), ("tests.toy_envs:Counter-v0", "render")]:
        cfg = EnvConfig(name=name)
        with (
            make_renderable_env(cfg, task_spec(cfg)) as env,
            pytest.raises(UserError, match=message),
        ):
            env.reset()
            env.render()
