"""State data is held once. tracemalloc sees numpy's arrays; benchmarks/data.py sees the rest."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch

import policytune
from policytune.agent.dataset import source
from policytune.agent.pretrain.pretrain_agent import PretrainAgent

from . import dataset_files as files
from .dataset_files import read_dataset

EPISODES, STEPS, STATE_SIZE, ACTION_SIZE = 40, 1000, 44, 6
N_BYTES = 4 * EPISODES * STEPS * (STATE_SIZE + ACTION_SIZE)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """A block is to these 8 MB what it is to hundreds."""
    monkeypatch.setattr(source, "_BLOCK_BYTES", 2**17)
    monkeypatch.setattr(source, "_BLOCK_NUMBERS", 2**14)


def made_up(n_episodes=EPISODES, sizes=(STATE_SIZE, ACTION_SIZE)):
    rng = np.random.default_rng(0)
    return [[rng.random((STEPS, n), np.float32) for n in sizes] for _ in range(n_episodes)]


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def plain_npz(path, episodes, scale=5):
    obs, actions, lengths = files.flat(episodes)
    with path.open("wb") as file:
        np.savez(file, states=scale * obs, actions=actions, traj_lengths=lengths)


def scaled_npz(path, episodes):
    plain_npz(path, episodes, scale=1)
    obs, action = np.ones(STATE_SIZE), np.ones(ACTION_SIZE)
    np.savez("normalization.npz", obs_min=-obs, obs_max=obs, action_min=-action, action_max=action)


@pytest.mark.parametrize(
    "write",
    [plain_npz, scaled_npz, files.d4rl, files.large_lerobot_3, files.act],
    ids=lambda f: f.__name__,
)
def test_reading_makes_no_second_copy(write):
    write(Path("small"), made_up(1))
    read_dataset("small")  # imports are not counted
    write(Path("data"), made_up())
    assert N_BYTES < peak_bytes(lambda: read_dataset("data")) < 1.5 * N_BYTES


POOLS = []  # a pool must outlive its buffers


def test_parquet_files_are_not_read_whole():
    arrow = pytest.importorskip("pyarrow")
    files.large_lerobot_3(Path("data"), made_up())
    usual = arrow.default_memory_pool()
    POOLS.append(counting := arrow.proxy_memory_pool(usual))
    arrow.set_memory_pool(counting)
    try:
        read_dataset("data")
    finally:
        arrow.set_memory_pool(usual)
    assert 0 < counting.max_memory() < N_BYTES


@pytest.mark.slow
def test_pretraining_makes_no_second_copy():
    keys = ["dataset.path=data", "network.width=8", "device=cpu", "n_threads=1"]

    def prepare():
        PretrainAgent(policytune.load_config("pretrain", keys))

    plain_npz(Path("data"), made_up(2))
    prepare()  # imports are not counted
    plain_npz(Path("data"), made_up())
    assert N_BYTES < peak_bytes(prepare) < 2 * N_BYTES  # with a few MB of fixed buffers
    with torch.profiler.profile(profile_memory=True) as profile:  # torch's own tensors
        prepare()
    assert 0 < max(event.self_cpu_memory_usage for event in profile.events()) < N_BYTES / 4


def test_inspect_makes_no_second_copy(monkeypatch):
    monkeypatch.setattr("policytune.agent.tools.inspect.inspect_job.draw_all", lambda *_: [])
    keys = ["dataset.path=data", "task=hopper"]
    files.d4rl(Path("data"), made_up(1, (11, 3)))
    policytune.run("inspect", [*keys, "logdir=first"])
    files.d4rl(Path("data"), made_up(400, (11, 3)))
    n_bytes = 4 * 400 * STEPS * 14
    assert n_bytes < peak_bytes(lambda: policytune.run("inspect", keys)) < 2 * n_bytes
