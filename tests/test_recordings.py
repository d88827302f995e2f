"""Files as robots' own scripts write them, arrays under any name, and flags of failure."""

import io
import json
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import policytune
from policytune import UserError
from policytune.agent.dataset.cleaning.config import CleaningConfig
from policytune.agent.dataset.load import load
from policytune.agent.dataset.read import open_dataset
from policytune.agent.dataset.robomimic import read_env_args
from policytune.model.spaces import Spaces

from . import dataset_files as files
from .helpers import SHARED, SMALL, needs_shared
from .test_readers import made_up, own_cache, read  # noqa: F401

ORANGE = [240, 120, 20]
BRIEFLY = [*SMALL, "train.n_epochs=1", "network.width=16"]


def frames(n):
    """Orange, with noise in the lower rows so that each compresses to another length."""
    images = np.full((n, 48, 64, 3), ORANGE, np.uint8)
    for step, image in enumerate(images):
        image[32:, : 8 + 8 * step] = np.random.default_rng(step).integers(256, size=(16, 1, 3))
    return images


def jpegs(n):
    cv2 = pytest.importorskip("cv2")
    return [cv2.imencode(".jpg", image)[1].tobytes() for image in frames(n)]


def write_aloha(folder, compress):
    folder.mkdir()
    for number, (qpos, actions) in enumerate(made_up((6, 5), (3,))):
        with h5py.File(folder / f"episode_{number}.hdf5", "w") as file:
            file.attrs.update(sim=False, compress=compress)
            images = frames(len(qpos))
            if compress:
                sizes = [len(data) for data in jpegs(len(qpos))]
                padded = [data.ljust(max(sizes) + number, b"\0") for data in jpegs(len(qpos))]
                images = np.stack([np.frombuffer(data, np.uint8) for data in padded])
                file["compress_len"] = [sizes]
            file.create_dataset("observations/images/top", data=images, chunks=images[:1].shape)
            file.update({"observations/qpos": qpos, "observations/qvel": -qpos, "action": actions})


def write_robotwin(folder):
    (folder / "data").mkdir(parents=True)
    for number, n in enumerate((6, 5)):
        joints = np.arange(n)[:, None] + np.array([10.0, 20.0]) * (1 + number)
        with h5py.File(folder / "data" / f"episode{number}.hdf5", "w") as file:
            file.update({"joint_action/vector": joints, "joint_action/left_arm": joints[:, :1]})
            file["observation/head_camera/rgb"] = np.array(jpegs(n))
            file["observation/head_camera/intrinsic_cv"] = np.ones((n, 3, 3))
            file["pointcloud"] = np.empty((n, 0))


def write_umi(path, n_robots=1):
    """Zarr's version 2, zipped, with one JPEG XL file for each frame."""
    zarr, imagecodecs = pytest.importorskip("zarr"), pytest.importorskip("imagecodecs")
    root = zarr.open_group("buffer", mode="w", zarr_format=2)
    root.create_array("meta/episode_ends", data=np.array([4, 7]))
    sizes = {"eef_pos": 3, "eef_rot_axis_angle": 3, "gripper_width": 1, "demo_end_pose": 6}
    for robot in range(n_robots):
        for offset, (name, size) in enumerate(sizes.items()):
            rows = (np.arange(1, 8, dtype="f4") + 10 * offset + 100 * robot) / 100
            root.create_array(f"data/robot{robot}_{name}", data=np.tile(rows[:, None], size))
    root.create_array("data/camera0_rgb", shape=(7, 48, 64, 3), chunks=(1, 48, 64, 3), dtype="u1")
    unset = "effort distance decodingspeed photometric planar usecontainer index keeporientation"
    codec = {"id": "imagecodecs_jpegxl", "level": 99, "lossless": False, "numthreads": 1}
    header = Path("buffer/data/camera0_rgb/.zarray")
    stored = json.loads(header.read_text()) | {"compressor": codec | dict.fromkeys(unset.split())}
    header.write_text(json.dumps(stored))
    for step, image in enumerate(frames(7)):
        data = imagecodecs.jpegxl_encode(image, level=99, lossless=False, numthreads=1)
        header.with_name(f"{step}.0.0.0").write_bytes(data)
    shutil.move(shutil.make_archive("buffer", "zip", "buffer"), path)


def assert_orange(images, n):
    assert images.shape == (n, 48, 64, 3)
    np.testing.assert_allclose(images[np.arange(n)][:, 4, 4], [ORANGE] * n, atol=5)


@pytest.mark.parametrize("compress", [False, True])
def test_aloha_gives_the_colours_that_its_camera_gave(compress):
    write_aloha(Path("d"), compress)
    episodes = read("d")
    assert sorted(episodes.obs) == ["images/top", "qpos", "qvel"]
    assert_orange(episodes.obs["images/top"], 11)
    assert read("d/episode_1.hdf5").lengths.tolist() == [5]
    assert list(read("d", ["observations/qpos"]).obs) == ["observations/qpos"]


def test_robotwins_action_is_its_next_joint_position():
    write_robotwin(Path("d"))
    episodes = read("d")
    assert list(episodes.obs) == ["qpos", "head_camera/rgb"]
    assert episodes.actions[:, 0].tolist() == [11, 12, 13, 14, 15, 15, 21, 22, 23, 24, 24]
    assert episodes.obs["qpos"][:2, 0].tolist() == [10, 11]
    assert_orange(episodes.obs["head_camera/rgb"], 11)


def test_robotwins_newer_layout_and_its_mark_for_true_colours():
    Path("d").mkdir()
    for number in range(2):
        encoded = jpegs(5)
        if number:
            streams = [io.BytesIO() for _ in range(5)]
            for image, stream in zip(frames(5), streams, strict=True):
                Image.fromarray(image).save(stream, "JPEG", quality=95, comment="XPL-RGB1")
            encoded = [stream.getvalue() for stream in streams]
        with h5py.File(f"d/episode_{number}.hdf5", "w") as file:
            file.update({"data_format_version": "v1.0", "additional_info/frequency": 15})
            parts = ["left_arm_joint_states", "left_ee_joint_states", "left_ee_poses"]
            for offset, name in enumerate(parts):
                values = np.arange(6.0)[:, None] + 10 * offset
                file.update({f"state/{name}": values[:-1], f"action/{name}": values[1:]})
            file["vision/cam_head/colors"] = np.array(encoded)
            file["vision/cam_head/shape"] = [48, 64, 3]
            file["vision/cam_head/intrinsic_matrix"] = np.ones((5, 3, 3))
    episodes = read("d")
    assert list(episodes.obs) == [*(f"state/{name}" for name in parts), "vision/cam_head/colors"]
    assert episodes.actions[0].tolist() == [1, 11]
    assert_orange(episodes.obs["vision/cam_head/colors"], 10)
    assert read("d", action_keys=["action/left_ee_poses"]).actions[0].tolist() == [21]


def test_umis_action_is_each_grippers_next_pose():
    write_umi("d.zarr.zip", n_robots=2)
    episodes = read("d.zarr.zip")
    np.testing.assert_allclose(100 * episodes.actions[:, 0], [2, 3, 4, 4, 6, 7, 7], rtol=1e-6)
    first = np.repeat([2, 12, 22, 102, 112, 122], [3, 3, 1] * 2)
    np.testing.assert_allclose(100 * episodes.actions[0], first, rtol=1e-6)
    assert list(episodes.left_out) == ["robot0_demo_end_pose", "robot1_demo_end_pose"]
    assert_orange(episodes.obs["camera0_rgb"], 7)


def test_umis_camera_is_not_dropped_for_want_of_its_codec(monkeypatch):
    write_umi("d.zarr.zip")
    monkeypatch.setitem(sys.modules, "imagecodecs.numcodecs", None)
    with pytest.raises(UserError, match=r"camera0_rgb.*\[umi\]"):
        read("d.zarr.zip")
    assert read("d.zarr.zip", ["robot0_eef_pos"]).actions.shape == (7, 7)


@pytest.mark.slow
@pytest.mark.parametrize(
    "write", [lambda path: write_aloha(path, True), write_robotwin, write_umi], ids=["a", "r", "u"]
)
def test_recordings_go_through_inspect_and_pretrain(write):
    write(Path("d"))
    told = policytune.run("inspect", ["dataset.path=d"])["dataset"]
    assert told["episodes"] == 2 and [48, 64, 3] in told["observations"].values()
    assert np.isfinite(policytune.run("pretrain", ["dataset.path=d", *BRIEFLY])["train_loss"])


def test_maniskills_json_names_the_task_the_seeds_and_the_failures():
    files.maniskill(Path("t.h5"), made_up())
    listed = [
        {"episode_id": 10, "success": False, "reset_kwargs": {"seed": 3}},
        {"episode_id": 0, "info": {"success": True}},
    ]
    Path("t.json").write_text(json.dumps({"env_info": {"env_id": "Pick-v1"}, "episodes": listed}))
    with open_dataset("t.h5") as source:
        assert (source.env_name, source.start(2), source.start(0)) == ("Pick-v1", {"seed": 3}, {})
    assert read("t.h5").failed.tolist() == [False, False, True]


def test_maniskill_without_observations_has_its_states():
    with h5py.File("t.h5", "w") as file:
        file.update({"traj_0/actions": np.ones((2, 1)), "traj_0/env_states/cube": np.ones((3, 4))})
        file.create_group("traj_0/obs")
    with open_dataset("t.h5") as source:
        assert list(source.obs) == ["env_states/cube"] and "replay_trajectory" in source.notes[0]


def save(container, arrays):
    if container == "npz":
        files.save_npz(Path("own"), **arrays)
    elif container == "hdf5":
        with h5py.File("own", "w") as file:
            file.update(arrays)
    else:
        root = pytest.importorskip("zarr").open_group("own", mode="w")
        for name, array in arrays.items():
            root.create_array(name, data=array)


MARKS = {
    "episode_lengths": lambda n: n,
    "lengths": lambda n: n,
    "meta/episode_ends": np.cumsum,
    "episode_starts": lambda n: n.cumsum() - n,
    "traj_id": lambda n: np.arange(len(n)).repeat(n),
    "episode": lambda n: np.arange(len(n)).repeat(n),
    "done": files.end_flags,
}


@pytest.mark.parametrize("container", ["npz", "hdf5", "zarr"])
@pytest.mark.parametrize("mark", [*MARKS, "groups"])
@settings(max_examples=4)
@given(lengths=st.lists(st.integers(2, 9), min_size=1, max_size=4), finals=st.booleans())
def test_any_names_need_only_the_two_keys(container, mark, lengths, finals):
    written = made_up(lengths)
    obs, actions, lengths = files.flat(written)
    seen = [files.with_final(each) if finals else each for each, _ in written]
    if mark == "groups":
        arrays = {f"try{i}/arm/q": each for i, each in enumerate(seen)}
        arrays |= {f"try{i}/cmd": each for i, (_, each) in enumerate(written)}
    else:
        arrays = {"arm/q": np.concatenate(seen), "cmd": actions, mark: MARKS[mark](lengths)}
    save(container, arrays)
    episodes = read("own", ["arm/q"], action_keys=["cmd"])
    assert episodes.lengths.tolist() == lengths.tolist()
    np.testing.assert_allclose(episodes.obs["arm/q"], obs, rtol=1e-6)
    np.testing.assert_allclose(episodes.actions, actions, rtol=1e-6)
    assert list(read("own", action_keys=["cmd"]).obs) == ["arm/q"]
    with pytest.raises(UserError, match=r"no actions array.*cmd.*dataset.action_keys"):
        read("own")


def test_plain_names_need_no_key():
    steps, common = np.arange(12.0).reshape(6, 2), {"episode_ends": [2, 6], "time": np.arange(6)}
    np.savez(
        "a.npz", obs_state=steps, obs_min=[0, 0], action_arm=-steps, action_hand=steps, **common
    )
    assert list(read("a.npz").obs) == ["state"] and read("a.npz").actions.shape == (6, 4)
    np.savez("b.npz", tcp=steps, force=steps + 1, domain=[0, 1], action=-steps, **common)
    assert list(read("b.npz").obs) == ["tcp", "force"]
    np.savez("ep0.npz", state=steps, wrist=np.ones((6, 8, 8, 3), "u1"), action=-steps, seed=3)
    assert list(read("ep0.npz").obs) == ["state", "wrist"]


def test_a_file_without_marks_is_one_episode_only_if_it_is_named_so():
    for name in ("all.npz", "episode_3.npz"):
        np.savez(name, state=np.ones((5, 2)), action=np.ones(5))
    assert read("episode_3.npz").lengths.tolist() == [5]
    with pytest.raises(UserError, match=r"all\.npz does not say where its episodes end"):
        read("all.npz")


@pytest.mark.parametrize("groups", [("robot_0", "robot_1"), ("leader", "follower")])
def test_two_arms_are_not_two_episodes(groups):
    with h5py.File("episode_0.h5", "w") as file:
        file.update({f"{name}/pos": np.full((5, 2), i) for i, name in enumerate(groups)})
    episodes = read("episode_0.h5", action_keys=[f"{groups[0]}/pos"])
    assert episodes.lengths.tolist() == [5] and list(episodes.obs) == [f"{groups[1]}/pos"]


@pytest.mark.parametrize(
    ("names", "path", "message"),
    [
        (["set/1.0.0/set-train.tfrecord-00000-of-00002"], "set", "RLDS.*Convert"),
        (["set/features.json", "set/dataset_info.json"], "set", "RLDS.*Convert"),
        (["a.tfrecord"], "a.tfrecord", "RLDS.*Convert"),
        (["set/meta_data/info.json", "set/train/data.arrow"], "set", "2024.*v1_to_v2"),
        (["set/meta_data/info.json", "set/data/a.parquet"], "set/data/a.parquet", "2024"),
    ],
)
def test_other_layouts_are_refused_by_name(names, path, message):
    for file in map(Path, names):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("{}")
    with pytest.raises(UserError, match=message):
        read(path)


@pytest.mark.parametrize(
    ("flags", "failed"),
    [
        ({"success": [1, 0, 1]}, [False, True, False]),
        ({"failed": [True, False, False]}, [True, False, False]),
        ({"is_success": [0, 1, 0, 0, 0, 0, 0, 1]}, [False, True, False]),
        ({"infos/success": [0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0]}, [False, True, True]),
        ({"success": [1, np.nan, 0]}, [False, False, True]),
        ({"success": [0, 0]}, None),
        ({"success_rate": [0, 0, 0]}, None),
    ],
)
def test_flags_among_flat_arrays(flags, failed):
    obs, actions, lengths = files.flat(made_up((3, 1, 4)))
    np.savez("d.npz", obs=obs, actions=actions, traj_lengths=lengths, **flags)
    found = read("d.npz").failed
    assert (found if found is None else found.tolist()) == failed
    assert failed is None or read("d.npz", episodes=[2]).failed.tolist() == failed[2:]


def test_flags_in_attributes_and_in_the_info_after_the_last_step():
    files.robomimic(Path("isaac"), made_up())
    with h5py.File("isaac", "a") as file:
        file["data/demo_0"].attrs["success"], file["data/demo_7"].attrs["success"] = True, False
    assert read("isaac").failed.tolist() == [False, True, False]
    files.minari(Path("minari"), made_up((2, 2)))
    with h5py.File("minari/data/main_data.hdf5", "a") as file:
        file.update({"episode_0/infos/success": [0, 0, 0], "episode_5/infos/success": [0, 0, 1]})
    assert read("minari").failed.tolist() == [True, False]
    files.act(Path("act"), made_up())
    with h5py.File("act/episode_6.hdf5", "a") as file:
        file.attrs["success"] = "False"
    assert read("act").failed.tolist() == [False, True, False]


def test_a_recorders_clocks_and_padding_are_neither_seen_nor_learned():
    steps = np.arange(5.0)
    extras = dict.fromkeys(["action_timestamp", "action_is_pad", "timestamp_ns", "time_s"], steps)
    np.savez("episode_0.npz", state=-steps, action_pos=2 * steps, **extras)
    episodes = read("episode_0.npz")
    assert list(episodes.obs) == ["state"] and episodes.actions.tolist()[1] == [2]


def write_tasks(path, tasks, names=("push", "pull", "lift the cup"), **info):
    """An episode of two steps for each task_index."""
    steps = np.arange(2.0 * len(tasks))
    columns = {"observation.state": steps, "action": -steps, "task_index": np.repeat(tasks, 2)}
    columns |= {"episode_index": steps // 2, "next.success": steps == 1}
    listed = {"task_index": range(len(names)), "__index_level_0__": names}
    tables = {"data/chunk-000/file-000.parquet": columns, "meta/tasks.parquet": listed}
    files._lerobot(Path(path), "v3.0", tables, **info)


def test_several_tasks_are_told_to_the_policy():
    write_tasks("d", [2, 0, 2])
    assert read("d").obs["task"][::2].tolist() == [[0, 1], [1, 0], [0, 1]]
    assert read("d").failed.tolist() == [False, True, True]
    assert list(read("d", ["task", "observation.state"]).obs) == ["task", "observation.state"]
    for choice, places in ((2, [0, 2]), ("cup", [0, 2]), ("push", [1]), ("any", [0, 1, 2])):
        with open_dataset("d") as source:
            cfg = policytune.load_config("inspect", ["dataset.path=d", f"dataset.task={choice}"])
            chosen = load(source, cfg.dataset)
        assert chosen.places == places and "task" not in chosen.obs


def test_the_order_of_the_tasks_is_stored_and_none_is_lost_as_failures(capsys):
    write_tasks("d", [2, 0, 2])
    result = policytune.run("pretrain", [*BRIEFLY, "dataset.path=d", "logdir=run"])
    stored = torch.load("run/checkpoint/last.pt")["policy"]["spaces"]["tasks"]
    assert result["tasks"] == stored == ["push", "lift the cup"]
    assert "flagged as failures in the dataset, and 1 are left out" in capsys.readouterr().out


def test_a_folder_of_episode_files_is_one_task_among_others():
    write_tasks("d", [0, 1])
    Path("own").mkdir()
    for number in range(3):
        arrays = {"obs/observation.state": np.zeros(2), "action": np.ones(2)}
        np.savez(f"own/episode_{number}.npz", **arrays)
    assert read(["d", "own"]).obs["task"][::2].argmax(1).tolist() == [0, 1, 2, 2, 2]


def test_several_tasks_are_never_pooled_unasked():
    write_tasks("d", [0, 1])
    blind = Spaces({"observation.state": [1]}, [1])
    for keys, task in ((["observation.state"], None), (None, blind)):
        with pytest.raises(UserError, match=r"2 tasks.*'pull' \(task 1\).*dataset.task"):
            read("d", keys, task)
    assert list(read("d", task=blind, episodes=[1]).obs) == ["observation.state"]
    write_tasks("a", [0], ["open"])
    write_tasks("b", [0], ["close"])
    assert read(["a", "b"]).obs["task"][::2].tolist() == [[1, 0], [0, 1]]
    with pytest.raises(UserError, match=r"dataset.task=pu matches 2"):
        policytune.run("inspect", ["dataset.path=d", "dataset.task=pu"])


def write_raw(times, **attributes):
    with h5py.File("raw", "w") as file:
        file["data/demo_1/states"] = np.c_[times, np.ones((len(times), 2))]
        file["data/demo_1/actions"] = np.ones((len(times), 1))
        file["data"].attrs.update(attributes)


def test_only_a_steady_rise_is_a_clock():
    write_raw([0.05, 0.1, 0.15, 0.2])
    assert read("raw").clock == "states" and read("raw").obs["states"].shape == (4, 3)
    assert read("raw", clean=CleaningConfig(clock=False)).clock is None
    write_raw([0.05, 0.1, 0.3, 0.4])
    assert read("raw").clock is None


@needs_shared
def test_a_clone_of_raw_robosuite_data_takes_the_whole_state_and_ignores_its_clock():
    path = SHARED / "data/robosuite_raw/lift/panda/demo.hdf5"
    policytune.run("pretrain", [f"dataset.path={path}", "policy=gaussian", "logdir=a", *BRIEFLY])
    policy, state = policytune.load_policy("a"), read(path).obs["states"][200]
    now, later, moved = (policy.plan([[state + step]]) for step in (0, *np.eye(32)[:2]))
    assert np.array_equal(now, later) and not np.array_equal(now, moved)


def test_flat_env_args():
    write_raw([1, 2], env_args=json.dumps({"env_name": "Lift", "robots": "Sawyer", "type": 1}))
    assert read_env_args("raw") == {
        "env_name": "Lift",
        "type": 1,
        "env_kwargs": {"robots": "Sawyer"},
    }
    write_raw([1, 2], env_args=json.dumps(isaac := {"env_name": "Stack", "type": 2, "dt": 0.1}))
    assert read_env_args(["raw"]) == isaac
