import json
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import gymnasium
import h5py
import numpy as np
import pytest
import yaml
from gymnasium import spaces

import policytune
from examples import two_cameras
from policytune import UserError
from policytune.agent.dataset import images
from policytune.agent.dataset.episodes import Episodes
from policytune.agent.dataset.read import open_dataset
from policytune.agent.eval.score import make_score
from policytune.agent.policies.policy_file import read_policy
from policytune.agent.tools.inspect import inspect_job, plots, rehearsal
from policytune.agent.tools.inspect.known_tasks import shipped_task
from policytune.agent.tools.inspect.observations import check_cameras
from policytune.agent.tools.inspect.rehearsal import advise
from policytune.util.memory import peak_megabytes

from . import dataset_files as files
from .dataset_files import read_dataset
from .helpers import ROOT, SHARED, needs_shared, random_policy

HOPPER = ROOT / "cfg" / "data" / "hopper.npz"
CHASE = ["task=gym", "env.name=tests.test_inspect:Chase-v0"]


class Chase(gymnasium.Env):
    """The hand and the goal start alike, so only their behaviour tells them apart."""

    action_space = spaces.Box(-1, 1, (2,), np.float32)
    observation_space = spaces.Dict(hand=action_space, goal=action_space)

    def __init__(self, absolute=False):
        self.absolute = absolute

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hand, self.goal = self.np_random.uniform(-0.8, 0.8, (2, 2))
        return {"hand": self.hand, "goal": self.goal}, {}

    def step(self, action):
        move = 0.8 * (action - self.hand) if self.absolute else 0.1 * action
        self.hand = (self.hand + move).clip(-1, 1)
        near = np.linalg.norm(self.hand - self.goal) < 0.1
        return {"hand": self.hand, "goal": self.goal}, -1.0, False, False, {"success": near}


gymnasium.register("Chase-v0", Chase, max_episode_steps=30)


def record(env, first_seed, act, n_episodes=30):
    seen, actions, lengths = [], [], []
    for episode in range(n_episodes):
        obs, ended, start = env.reset(seed=first_seed + episode)[0], False, len(seen)
        while not ended:
            seen.append(obs if isinstance(obs, dict) else {"state": obs})
            actions.append(act(obs))
            obs, _, *flags, _ = env.step(actions[-1])
            ended = any(flags)
        lengths.append(len(seen) - start)
    obs = {f"obs/{name}": np.array([step[name] for step in seen]) for name in seen[0]}
    return {**obs, "actions": np.array(actions), "traj_lengths": lengths}


def chase(first_seed):
    rng = np.random.default_rng(0)

    def act(obs):
        return (2 * (obs["goal"] - obs["hand"]) + rng.normal(0, 0.1, 2)).clip(-1, 1)

    return record(gymnasium.make("Chase-v0", disable_env_checker=True), first_seed, act)


def to_unit_range(values):
    return 2 * (values - values.min(0)) / np.ptp(values, axis=0) - 1


@pytest.fixture
def findings(monkeypatch):
    """Of these arrays in a task, joined. Plots take most of the time, and are left out."""
    monkeypatch.setattr(inspect_job, "draw_all", lambda *_: [])

    def run(arrays, *overrides):
        np.savez("planted.npz", **arrays)
        result = policytune.run("inspect", ["dataset.path=planted.npz", *overrides])
        return " ".join(result["findings"])

    return run


@pytest.mark.parametrize("first_seed", [0, 500], ids=["replayed", "start unknown"])
def test_planted_mistakes_in_a_users_task(findings, first_seed):
    good = chase(first_seed)
    hand, goal, actions = good["obs/hand"], good["obs/goal"], good["actions"]
    assert findings({**good, "obs/unused": np.nan * hand}, *CHASE) == ""
    swapped = {**good, "obs/hand": goal, "obs/goal": hand}
    assert "hand and goal look swapped" in findings(swapped, *CHASE)
    scaled = {**good, "obs/hand": to_unit_range(hand), "obs/goal": to_unit_range(goal)}
    assert "already scaled" in findings(scaled, *CHASE)
    absolute = {**good, "actions": hand + 0.1 * actions}
    assert "absolute targets for hand, but the task takes deltas" in findings(absolute, *CHASE)
    said = findings(good, *CHASE, "env.kwargs.absolute=true")
    assert "deltas of hand, but the task takes absolute" in said
    assert "order, units and rate" in findings({**good, "actions": 0.3 * actions}, *CHASE)
    assert "wrong task" in findings(good, "task=hopper")
    renamed = {name.replace("goal", "target"): array for name, array in good.items()}
    assert "['target'] are not in the task, whose ['goal']" in findings(renamed, *CHASE)


def test_late_observations_are_found_by_the_seed_or_said_to_be_unchecked(findings, capsys):
    def late(data):
        return {**data, "obs/hand": data["obs/hand"] + 0.1 * data["actions"]}

    assert "recorded after its action" in findings(late(chase(0)), *CHASE)
    assert findings(chase(0), *CHASE) == "" and "not checked" not in capsys.readouterr().out
    assert findings(chase(500), *CHASE) == "" and "not checked" in capsys.readouterr().out
    with_seeds = {**late(chase(500)), "seed": 500 + np.arange(30)}
    assert "recorded after its action" in findings(with_seeds, *CHASE)


def idle_first(data, n_idle):
    """Each episode of 30 steps, after `n_idle` at rest."""
    steps = np.r_[np.zeros(n_idle, int), 0:30]
    rows = (30 * np.arange(30)[:, None] + steps).ravel()
    slow = {name: data[name][rows] for name in ("obs/hand", "obs/goal", "actions")}
    slow["actions"].reshape(30, -1, 2)[:, :n_idle] = 0
    return {**slow, "traj_lengths": [len(steps)] * 30}


def test_a_replay_is_judged_on_the_steps_that_move(findings):
    good = idle_first(chase(0), 200)  # far past the task's time limit
    assert findings(good, *CHASE) == ""
    assert "does not follow" in findings({**good, "actions": 0.3 * good["actions"]}, *CHASE)
    # The recorded hand sags a little while it rests, which is all the motion that there is then.
    sag = np.tile(np.r_[0, np.full(229, 0.01)], 30)[:, None]
    assert findings({**good, "obs/hand": good["obs/hand"] + sag}, *CHASE) == ""


def test_a_replay_that_succeeds_by_another_path_is_no_finding(findings, capsys):
    good, task = chase(0), [*CHASE, "env.success_key=success"]
    detour = {**good, "actions": good["actions"].reshape(30, 30, 2)[:, ::-1].reshape(-1, 2)}
    assert findings(detour, *CHASE) != ""
    assert findings(detour, *task) == "" and "3 of 3 succeed" in capsys.readouterr().out
    assert "does not follow" in findings({**good, "actions": 0.3 * good["actions"]}, *task)


def test_the_file_is_reported_as_it_is_with_what_pretrain_would_clean(monkeypatch):
    monkeypatch.setattr(inspect_job, "draw_all", lambda *_: [])
    np.savez("idle.npz", **idle_first(chase(0), 20), success=np.arange(30) >= 5)
    result = policytune.run("inspect", ["dataset.path=idle.npz"])
    assert (result["dataset"]["episodes"], result["dataset"]["steps"]) == (30, 1500)
    failures, idle = result["cleaning"]
    assert "5 of 30 episodes" in failures and "500 idle steps" in idle and not result["findings"]
    off = ["dataset.clean.idle=false", "dataset.clean.failures=false"]
    assert policytune.run("inspect", ["dataset.path=idle.npz", *off])["cleaning"] == []


def test_every_episodes_actions_are_drawn():
    actions = np.float32([[1, 5], [2, 6], [-1, 7], [-2, 8], [-3, 9]])
    panels = plots._actions(Episodes({}, actions, np.array([2, 3]))).axes
    lines = [[x[:, 1].tolist() for x in panel.collections[0].get_segments()] for panel in panels]
    assert lines == [[[1, 2], [-1, -2, -3]], [[5, 6], [7, 8, 9]]]


@pytest.mark.parametrize(
    ("attribute", "arguments", "key", "task"),
    [
        ("env_info", {"env_name": "Lift", "robots": "Panda"}, "states", "robosuite"),
        ("env_args", {"env_name": "Lift", "robots": "Sawyer"}, "obs/object", "robosuite"),
        ("env_args", {"env_name": "Lift"}, "obs/object", "lift"),
        ("env_args", {"env_name": "Lift"}, "states", None),
        ("env_args", {"env_name": "Stack", "type": 2, "env_kwargs": {"n": 1}}, "obs/object", None),
    ],
)
def test_only_a_task_that_has_the_files_keys_is_suggested(attribute, arguments, key, task):
    with h5py.File("demo.hdf5", "w") as file:
        file[f"data/demo_1/{key}"], file["data/demo_1/actions"] = np.ones((2, 5, 3))
        file["data"].attrs[attribute] = json.dumps(arguments)
    with open_dataset("demo.hdf5") as source:
        assert shipped_task(source, list(source.obs)) == task


def test_planted_mistakes_in_the_hopper_data(findings):
    good = dict(np.load(HOPPER))
    states, actions = good["states"], good["actions"]

    def said(**changes):
        return findings({**good, **changes}, "task=hopper")

    assert said() == ""
    assert "state[0:6] and state[6:11] look swapped" in said(states=np.roll(states, 6, 1))
    assert "mean 0 and deviation 1" in said(states=(states - states.mean(0)) / states.std(0))
    assert "recorded after its action" in said(actions=np.roll(actions, 1, 0))
    assert "outside the task's bounds" in said(actions=3 * actions)
    assert "changed the reward" in said(rewards=-good["rewards"])
    del good["format_version"]  # now it is DPPO's layout, without its normalization.npz
    assert "normalization_path" in findings({**good, "states": to_unit_range(states)})


def test_the_wrong_task_of_the_right_size(findings):
    env = gymnasium.make("Walker2d-v5")
    env.action_space.seed(0)
    walker = record(env, 100, lambda _: env.action_space.sample(), 25)
    assert findings(walker, "task=walker2d") == ""
    assert "right task" in findings(walker, "task=halfcheetah")


def test_discrete_actions_and_data_of_images_alone(findings):
    env = gymnasium.make("CartPole-v1")
    env.action_space.seed(0)
    good = record(env, 100, lambda _: env.action_space.sample())
    assert findings(good, "task=cartpole") == ""
    assert "does not follow" in findings({**good, "actions": 1 - good["actions"]}, "task=cartpole")
    good = record(gymnasium.make("TwoCameras-v0"), 100, lambda _: np.array([0.5, 0.5]), 8)
    task = ["task=gym", "env.name=examples.two_cameras:TwoCameras-v0", "policy.obs_keys=[top]"]
    assert "images" not in findings(good, *task)
    assert "flip: " in findings({**good, "obs/top": good["obs/top"][:, ::-1]}, *task)


def test_what_is_amiss_whatever_the_task(findings):
    good = chase(0)
    assert findings(good) == ""
    spiked = good["obs/hand"].copy()
    spiked[7, 1] = 1e4
    assert "A few values of hand[1]" in findings({**good, "obs/hand": spiked})
    assert "constant in dimensions [1]" in findings({**good, "actions": good["actions"] * [1, 0]})
    assert "shorter than a chunk" in findings({**good, "traj_lengths": [2] * 450})
    assert "policy=categorical" in findings({**good, "actions": good["actions"] > 0})


@pytest.mark.parametrize(
    "keys",
    [
        ["dataset.action_scaling=bounds"],
        ["policy=categorical"],
        ["critic.obs_keys=[hand,goal]"],
        [*CHASE, "critic.obs_keys=[elbow]"],
        ["encoder.name=some/camera-model"],
    ],
    ids=" ".join,
)
def test_settings_that_pretrain_refuses_are_findings(findings, keys):
    said = findings(chase(0), *keys)
    with pytest.raises(UserError) as refusal:
        policytune.run("pretrain", ["dataset.path=planted.npz", "wandb=null", *keys])
    assert str(refusal.value) in said


def test_every_image_is_read_and_the_cache_is_checked_but_not_written(findings, monkeypatch):
    monkeypatch.setattr(images, "_MOST_IN_MEMORY", 0)
    rng = np.random.default_rng(0)
    good = {"images": rng.random((20, 8, 8, 3)), "actions": rng.random(20), "traj_lengths": [20]}
    assert findings(good, "dataset.cache_dir=cache") == "" and not Path("cache").exists()
    Path("file").touch()
    assert "Set dataset.cache_dir" in findings(good, "dataset.cache_dir=file/cache")
    good["images"][17, 0, 0, 0] = np.nan
    with pytest.raises(UserError, match="'image' hold NaN"):
        findings(good, "dataset.cache_dir=cache")


def test_a_file_that_names_another_simulator(tmp_path):
    good = chase(0)
    files.robomimic(tmp_path / "demos", [(good["obs/hand"], good["actions"])])
    with h5py.File("demos", "a") as file:
        file["data"].attrs["env_args"] = json.dumps({"env_name": "Can"})
        file["data/demo_0/obs/$\\x{: ${oc.env:HOME}\n#"] = good["obs/goal"]
    said = policytune.run("inspect", ["dataset.path=demos", "logdir=run", *CHASE])["findings"]
    assert "recorded in Can" in said[-1]
    draft = yaml.safe_load(Path("run/task/starter.yaml").read_text())
    assert sorted(draft["obs_map"].values()) == ["goal", "hand"]


def test_cameras_are_compared_with_the_simulators():
    env = two_cameras.Reach()

    def starts(seeds):
        seen = [env.reset(seed=seed)[0] for seed in seeds]
        return {name: np.array([obs[name] for obs in seen]) for name in two_cameras.CAMERAS}

    data, task = starts(range(12)), starts(range(12, 24))
    top, wrist = data.values()
    assert check_cameras(data, task) == []
    assert "flip: vertical" in check_cameras({"top": top[:, ::-1]}, task)[0]
    assert "BGR" in check_cameras({"top": top[..., ::-1]}, task)[0]
    assert "look like the task's 'wrist'" in check_cameras({"top": wrist}, task)[0]
    assert "differ from the task's" in check_cameras({"top": 255 - top}, task)[0]


def test_the_starter_task_file_makes_lerobot_data_fit(tmp_path, capsys):
    pytest.importorskip("av"), pytest.importorskip("pyarrow")
    two_cameras.record(tmp_path / "reach", n_episodes=6)
    task = ["task=gym", "env.name=examples.two_cameras:TwoCameras-v0"]
    first = policytune.run("inspect", ["dataset.path=reach", "logdir=first", *task])
    assert "does not fit" in first["findings"][-1]
    assert "--config-dir=first task=starter" in capsys.readouterr().out
    keys = ["dataset.path=reach", "logdir=second", "hydra.searchpath=[first]", "task=starter"]
    second = policytune.run("inspect", [*keys, "policy.horizon_steps=1"])
    assert second["findings"] == [] and second["replay_error"] < 1e-4
    drawn = {file.name for file in Path("second").glob("*.png")}
    assert drawn == {"actions.png", "dataset.png", "frames.png", "replay.png"}


def test_a_checkpoint_is_scored_as_eval_and_finetune_would(base, demos):
    keys = [f"checkpoint={base}", "n_episodes=8", "n_threads=1"]
    sizes = ["env.n_envs=4", "train.n_steps=6", "train.n_train_itr=10", "policy.noise_std=0.5"]
    result = policytune.run("inspect", [*keys, *sizes, f"dataset.path={demos}"])
    assert result["base"] == policytune.run("eval", keys) != result["exploring"]
    estimate = result["estimate"]
    assert 80 <= estimate["steps_per_iteration"] <= 4 * 6 * 4
    assert estimate["seconds"] > 10 * estimate["seconds_per_iteration"] > 0
    assert 100 < estimate["memory_mb"] < 10_000
    assert result["dataset"]["steps"] == len(read_dataset(demos).actions)
    assert "does not fit" in policytune.run("inspect", [*keys, "task=hopper"])["findings"][0]
    assert result["method"] == advise(estimate["simulator_seconds_per_step"], discrete=False)


def test_costly_steps_call_for_residual():
    cases = [(1e-4, False), (4e-3, False), (4e-3, True)]
    assert [advise(*case) for case in cases] == ["finetune", "residual", "finetune"]


def test_the_memory_estimate_counts_worker_processes():
    alone, code = peak_megabytes(), "x = b'x' * 10**8; print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=PIPE, stdout=PIPE) as worker:
        worker.stdout.readline()
        assert 100 < peak_megabytes() - alone < 150
        worker.communicate(b"\n")


def test_a_checkpoint_explores_with_the_noise_that_finetune_would_choose(base, capsys):
    keys = [f"checkpoint={base}", "n_episodes=8", "n_threads=1", "env.n_envs=2"]
    assert policytune.run("inspect", keys)["exploring"]["episodes"] == 8
    assert "auto: policy.noise_std=" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("base", "exploring", "message"),
    [(15, 12, None), (15, 2, "cuts success from 38% to 5%"), (0, 0, "succeeds in none of 40")],
)
def test_findings_from_the_two_scores(base, exploring, message):
    scores = [make_score(np.ones(40), np.arange(40) < n) for n in (base, exploring)]
    said = rehearsal._check_scores(*scores, random_policy("flow"), lambda: 0.0)
    assert message in said[0] if message else said == []


def test_a_refusal_writes_nothing():
    Path("empty.hdf5").touch()
    for keys, message in [([], "dataset.path=PATH, checkpoint"), (["dataset.path=."], "is empty")]:
        with pytest.raises(UserError, match=message):
            policytune.run("inspect", [*keys, "logdir=run"])
    assert not Path("run").exists()


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize(
    ("folder", "task", "module"),
    [("minari_door", "door", "gymnasium_robotics"), ("pusht_zarr", "pusht_pixels", "gym_pusht")],
)
def test_good_public_data_raises_no_alarm(folder, task, module):
    pytest.importorskip(module)
    result = policytune.run("inspect", [f"dataset.path={SHARED / 'data' / folder}", f"task={task}"])
    assert result["findings"] == [] and result["replay_error"] < 0.01


@pytest.mark.slow
def test_two_cameras_go_from_video_to_finetuning(tmp_path):
    pytest.importorskip("av"), pytest.importorskip("pyarrow")
    two_cameras.record(tmp_path / "reach")
    shared = ["wandb=null", "n_threads=1", "device=cpu"]
    keys = [f"hydra.searchpath=[{ROOT / 'examples/cfg'}]", "task=two_cameras", "dataset.path=reach"]
    assert policytune.run("inspect", keys)["findings"] == []
    keys += ["dataset.cache_dir=cache", "train.n_batches=600", "train.batch_size=64"]
    base = policytune.run("pretrain", [*keys, *shared, "network.width=256", "logdir=base"])
    assert base["final"]["success"] > 0.7  # only the cameras show the goal
    keys = ["encoder.freeze=true", "train.n_train_itr=2", "train.n_steps=8"]
    keys += ["train.n_critic_warmup_itr=0", "train.guard=false", "logdir=tuned"]
    policytune.run("finetune", ["base_policy_path=base", *keys, *shared])
    # The run may return its base, so it is the last policy that shows what was learned.
    last = next(Path("tuned").rglob("last.pt"))
    before, after = (read_policy(str(path)).state_dict() for path in ("base", last))
    learned = [
        name
        for name, matrix in after.items()
        if matrix.ndim > 1 and not any(map(matrix.equal, before.values()))
    ]
    assert learned and not any("cameras" in name for name in learned)
    assert policytune.run("eval", [f"checkpoint={last}", *shared])["success"] > 0.7
