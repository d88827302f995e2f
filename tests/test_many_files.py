"""Folders and globs of episode files, and several datasets as one."""

import json
import os
import shlex
import shutil
import tempfile
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import policytune
from policytune import UserError
from policytune.agent.dataset import images, parts
from policytune.agent.dataset import read as reading
from policytune.agent.dataset.paths import natural_order
from policytune.agent.dataset.read import open_dataset

from . import dataset_files as files
from .helpers import SMALL
from .test_readers import made_up, own_cache, read  # noqa: F401

FOLDER = Path("d")
STATE_WRITERS = [files.npz, files.d4rl, files.imitation, files.npz_episodes, files.maniskill]


@given(st.lists(st.tuples(st.integers(0, 120), st.integers(0, 120)), unique=True))
def test_natural_order_is_that_of_the_numbers(pairs):
    def name(pair):
        return "day{}/episode_{}.h5".format(*pair)

    assert sorted(map(name, pairs), key=natural_order) == list(map(name, sorted(pairs)))


@settings(max_examples=12)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(STATE_WRITERS),
            st.lists(st.integers(1, 6), min_size=1, max_size=5),
            st.integers(1, 5),
        ),
        min_size=2,
        max_size=4,
    )
)
def test_datasets_of_any_formats_join_in_order_and_get_their_shares(datasets):
    written = [made_up(lengths, seed=i) for i, (_, lengths, _) in enumerate(datasets)]
    shares = [share for *_, share in datasets]
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"set{9 - i}") for i in range(len(datasets))]
        for (write, *_), path, episodes in zip(datasets, paths, written, strict=True):
            write(path, episodes)
        joined = read(paths, weights=shares)
    obs, actions, lengths = files.flat([episode for each in written for episode in each])
    assert joined.lengths.tolist() == lengths.tolist()
    np.testing.assert_allclose(joined.obs["state"], obs, rtol=1e-6)
    np.testing.assert_allclose(joined.actions, actions, rtol=1e-6)
    origins = np.arange(len(written)).repeat([len(each) for each in written])
    drawn = np.bincount(origins, joined.weights * lengths) / lengths.sum()
    np.testing.assert_allclose(drawn, np.divide(shares, sum(shares)))


def test_globs_lists_and_the_files_own_numbers():
    files.act(FOLDER, made_up((3, 1, 4)))  # 2, 6 and 10
    (FOLDER / "episode_2_video.mp4").write_text("not data")
    for path in ("d", "d/*", "d/episode_*.hdf5", "**/*.hdf5", "d/**"):
        assert read(path).lengths.tolist() == [3, 1, 4]
    assert read("d/episode_?.hdf5").lengths.tolist() == [3, 1]
    assert read(["d/episode_10.hdf5", "d/episode_2.hdf5"]).lengths.tolist() == [4, 3]
    assert read("d", episodes=[10, 2]).lengths.tolist() == [3, 4]
    assert read("d").weights is None
    FOLDER.rename("d[1]")
    assert len(read("d[1]").lengths) == 3


def test_a_count_takes_from_each_dataset_and_a_weight_of_zero_from_none():
    files.npz(Path("a"), made_up((1, 2, 3)))
    files.d4rl(Path("b"), made_up((4, 5, 6)))
    assert read(["a", "b"], episodes=2).lengths.tolist() == [1, 2, 4, 5]
    assert read(["a", "b"], weights=[0, 1]).lengths.tolist() == [4, 5, 6]


def test_masks_join():
    for name, kept in (("a", "demo_7"), ("b", "demo_14")):
        files.robomimic(Path(name), made_up((3, 1, 4)))
        with h5py.File(name, "a") as file:
            file["mask/valid"] = np.array([kept], "S")
    assert read(["a", "b"], episodes="valid").lengths.tolist() == [1, 4]


def test_a_done_that_stays_raised_does_not_split_an_episode_file():
    FOLDER.mkdir()
    for name in "ab":
        np.savez(FOLDER / name, obs=np.ones(5), action=np.ones(5), done=[0, 0, 1, 1, 1])
    assert read("d").lengths.tolist() == [5, 5]


@pytest.mark.parametrize("write", [files.act, files.npz_episodes])
def test_each_file_is_opened_twice_and_few_at_once(write, monkeypatch):
    write(FOLDER, made_up([2] * 40))
    process, counts, shown, real = psutil.Process(), [], [], reading._open
    monkeypatch.setattr(reading, "_open", lambda *a: counts.append(process.num_fds()) or real(*a))
    monkeypatch.setattr(parts.Progress, "show", lambda _, done, status: shown.append(status))
    assert len(read("d").lengths) == 40
    assert len(counts) == 80 and max(counts) - counts[0] <= 8
    assert process.num_fds() == counts[0] and shown.count("40 of 40 files") == 2


def rewrite(**arrays):
    with h5py.File("d/episode_2.hdf5", "w") as file:
        file.update({"observations/qpos": np.ones((3, 2)), "action": np.ones((3, 3)), **arrays})


LFS = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: np.savez("d/x.npz", obs=[1.0], action=[1.0]), r"mixes formats: d/x.npz"),
        (lambda: files.robomimic(FOLDER / "x.h5", made_up()), r"d/x.h5 has 4 episodes"),
        (lambda: Path("d/episode_2.hdf5").write_text(LFS), r"episode_2.hdf5 is a Git LFS pointer"),
        (lambda: Path("d/episode_2.hdf5").write_text(""), r"episode_2.hdf5 is empty"),
        (lambda: rewrite(action=np.ones((3, 4))), r"'action' .*\[4\] in d/episode_2.hdf5.*\[3\]"),
        (lambda: rewrite(action=np.ones((5, 3))), r"episode_2.hdf5: observations/qpos has shape"),
        (lambda: rewrite(action=np.full((3, 3), np.nan)), r"episode_2.hdf5: action holds NaN"),
        (lambda: rewrite(**{"observations/qpos": np.ones((3, 5))}), r"\[5\] in d/episode_2.hdf5"),
        (lambda: rewrite(**{"observations/f": np.ones(3)}), r"'f' is in d/episode_2.* not in d/ep"),
    ],
)
def test_the_odd_file_is_named(spoil, message):
    files.act(FOLDER, made_up())
    spoil()
    with pytest.raises(UserError, match=message):
        read("d")


def test_what_is_not_read_need_not_agree():
    files.act(FOLDER, made_up())
    rewrite(**{"observations/qpos": np.ones((3, 5)), "reward": np.ones(3)})
    assert read("d", episodes=[6, 10]).obs["qpos"].shape == (5, 2)
    rewrite(**{"observations/force": np.ones(3), "reward": np.ones(3)})
    assert read("d", ["qpos"]).rewards is None
    assert list(read("d", episodes=[6, 10]).obs) == ["qpos"]


def test_an_empty_episode_is_named_and_left_out():
    files.act(FOLDER, made_up((0, 3, 2)))
    h5py.File("d/episode_11.hdf5", "w").close()
    with open_dataset("d") as source:
        assert source.lengths.tolist() == [3, 2]
        assert "d/episode_2.hdf5, d/episode_11.hdf5" in source.notes[0]


def test_datasets_whose_actions_mean_different_things_are_refused():
    def write(name, joints, fps=10):
        shutil.rmtree(name, ignore_errors=True)
        files.lerobot_2(Path(name), made_up(), features={"action": {"names": joints}}, fps=fps)

    write("a", ["x", "y", "z"])
    write("b", ["x.pos", "y.pos", "z.pos"])
    assert len(read(["a", "b"]).lengths) == 6
    write("b", ["x", "y", "z"], fps=30)
    with pytest.raises(UserError, match="b and a disagree on the steps a second: 30 and 10"):
        read(["a", "b"])
    write("b", ["y", "x", "z"])
    with pytest.raises(UserError, match="disagree on the order of action"):
        read(["a", "b"])
    for name, mode in (("c", "pd_joint_pos"), ("e", "pd_joint_delta_pos")):
        files.maniskill(Path(name), made_up())
        listed = [{"episode_id": 0, "control_mode": mode}]
        Path(f"{name}.json").write_text(json.dumps({"episodes": listed}))
    with pytest.raises(UserError, match="disagree on the control mode"):
        read(["c", "e"])


def test_cameras_of_two_sizes_and_a_changed_file(monkeypatch):
    monkeypatch.setattr(images, "_MOST_IN_MEMORY", 0)
    for level in (1, 2):
        sizes = (8, 8, 16)
        files.act(FOLDER, [(np.full((1, n, n, 3), n * level, np.uint8), [1.0]) for n in sizes])
        os.utime("d/episode_10.hdf5", ns=(level, level))
        seen = read("d").obs["qpos"][np.arange(3)]
        assert seen.shape == (3, 8, 8, 3) and seen[:, 0, 0, 0].tolist() == [
            n * level for n in sizes
        ]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["dataset.path=[d,nowhere]"], "dataset.path=nowhere does not exist"),
        (["dataset.path=d/*.npz"], r"d/\*.npz matches no file"),
        (["dataset.path=[]"], "must be a path, a glob or a list"),
        (["dataset.path=[d,d/episode_2.hdf5]"], "episode_2.hdf5 twice"),
        (["dataset.path=d", "dataset.weights=[1,2]"], "one number for each entry"),
        (["dataset.path=d", "dataset.task=1"], "names no tasks"),
    ],
)
def test_bad_paths_are_refused(keys, message):
    files.act(FOLDER, made_up())
    with pytest.raises(UserError, match=message):
        policytune.run("inspect", keys)


def test_a_list_with_a_glob_is_inspected_trained_on_and_resumed(capsys):
    files.act(FOLDER, made_up())
    files.act(Path("more"), made_up(seed=1))
    data = ["dataset.path=[d/*.hdf5,more]", "dataset.weights=[1,3]"]
    assert policytune.run("inspect", data)["dataset"]["episodes"] == 6
    suggested = shlex.split(capsys.readouterr().out.split("them again:\n")[1].splitlines()[0])
    again = policytune.load_config("inspect", [k for k in suggested if "dataset.path=" in k])
    assert again.dataset.path == ["d/*.hdf5", "more"]
    policytune.run("pretrain", [*data, *SMALL, "network.width=8", "train.n_epochs=1", "logdir=a"])
    assert policytune.run("pretrain", ["resume=a", "train.n_epochs=2"])["epochs"] == 2
    Path("d/episode_6.hdf5").unlink()
    with pytest.raises(UserError, match="holds other data"):
        policytune.run("pretrain", ["resume=a", "train.n_epochs=3"])
