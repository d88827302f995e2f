"""The real EnvPool and ManiSkill, which .ci/batched installs."""

import os
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import policytune
from examples.torch_dock import TorchDock, record
from policytune.agent.env import instance
from policytune.agent.env.make import describe_env, time_limit
from policytune.agent.eval.evaluate import Evaluator
from policytune.util.errors import UserError
from policytune.util.stopwatch import Stopwatch

from .dependencies import missing
from .helpers import SMALL, metrics
from .test_batched import BRIEF, Punctual, collector_for, config

needs_envpool, needs_maniskill = (
    pytest.mark.skipif(bool(reason := missing(name)), reason=reason or "")
    for name in ("envpool", "mani_skill")
)
needs_vulkan = pytest.mark.skipif("VK_ICD_FILENAMES" not in os.environ, reason="needs Vulkan")


@pytest.fixture(autouse=True)
def nothing_is_left_open():
    yield
    instance.release()


def improve_and_score(n_envs, *keys):
    """The run folder `base` through finetune, residual and eval."""
    keys = [f"env.n_envs={n_envs}", *keys]
    for job in ("finetune", "residual"):
        own = ["train.n_critic_warmup_itr=0"] if job == "finetune" else []
        result = policytune.run(
            job, [*BRIEF, *keys, *own, "base_policy_path=base", f"logdir={job}"]
        )
        assert result["env_steps"] > 0 and np.isfinite(result["final"]["return"])
        assert all(np.isfinite(row["value_loss"]) for row in metrics(job))
    return policytune.run("eval", [*keys, "checkpoint=residual", "n_episodes=6", "n_threads=1"])


def task_of(*keys):
    return policytune.load_config("ppo", list(keys)).env


class Steady(Punctual):
    def plan(self, obs, noise):
        return torch.full((len(noise), self.act_steps, self.spaces.action_dim), 0.3)


@needs_envpool
def test_envpool_runs_through_every_job():
    keys = ["task=envpool", "env.kwargs.task=Pendulum-v1", "env.max_episode_steps=30"]
    policytune.run("ppo", [*keys, *BRIEF, "env.n_envs=4", "policy.horizon_steps=4", "logdir=base"])
    first, again, other = (
        improve_and_score(4),
        *(
            policytune.run(
                "eval", ["checkpoint=residual", "n_episodes=6", "env.n_envs=4", f"seed={seed}"]
            )
            for seed in (0, 1)
        ),
    )
    assert first["return"] == pytest.approx(again["return"]) != other["return"]


@needs_envpool
def test_envpools_episodes_are_gymnasiums_under_chunks():
    """A pole that is always pushed right falls after 8 to 11 steps."""
    cfg = task_of("task=envpool", "env.kwargs.task=CartPole-v1", "env.n_envs=50")

    class Right(Punctual):
        def plan(self, obs, noise):
            return torch.ones(len(noise), self.act_steps, 1, dtype=torch.long)

    actor = Right(describe_env(cfg), 4)
    plain = Evaluator(task_of("task=cartpole"), actor, 0, 1).play(actor, "report", 1000).returns
    played = Evaluator(cfg, actor, 0, 1).play(actor, "report", 1000).returns
    rollout = collector_for(cfg, actor).collect(60, Stopwatch())
    for returns in (played, np.array(rollout.episodes)[:, 0]):
        assert set(returns) == set(plain) and abs(returns.mean() - plain.mean()) < 0.12
    starts = rollout.obs["state"].view(60, 50, 4)[1:][rollout.ended[:-1]]
    assert starts.abs().max() <= 0.05 and time_limit(cfg) == 500


@needs_envpool
def test_envpools_misspelt_task_is_refused():
    with pytest.raises(UserError, match="Hopper-v4"):
        describe_env(task_of("task=envpool", "env.kwargs.task=Hoper-v4"))


class ManiDock(gymnasium.Env):
    """TorchDock with the members of ManiSkill's BaseEnv, which takes a GPU for several copies."""

    reconfiguration_freq = 0

    def __init__(self, num_envs):
        dock = self.dock = TorchDock(num_envs, "cpu")
        self.num_envs, self.device, self.metadata = num_envs, dock.device, {}
        self.single_observation_space = dock.single_observation_space
        self.single_action_space = dock.single_action_space
        self.observation_space, self.action_space = dock.observation_space, dock.action_space

    @property
    def elapsed_steps(self):
        return self.dock.age

    def reset(self, *, seed=None, options=None):
        mask = torch.zeros(self.num_envs, dtype=torch.bool)
        mask[(options or {}).get("env_idx", ...)] = True
        obs = self.dock.reset(seed=seed, options={"reset_mask": mask})[0]
        return obs, {"success": torch.zeros_like(mask)}

    def step(self, action):
        return self.dock.step(action)


def wrapped(num_envs):
    from mani_skill.vector.wrappers.gymnasium import ManiSkillVectorEnv

    return ManiSkillVectorEnv(ManiDock(num_envs))


@pytest.fixture
def dock_base():
    record("demos.npz")
    keys = ["dataset.path=demos.npz", "network.width=16", "train.n_batches=200", "policy=gaussian"]
    policytune.run("pretrain", [*SMALL, *keys, "logdir=base"])


@needs_maniskill
@pytest.mark.parametrize("ends", [False, True])
def test_maniskills_own_wrapper_runs_through_every_job(dock_base, ends):
    keys = ["task=gym", f"env._target_={__name__}.wrapped", "env.vectorized=true"]
    score = improve_and_score(8, *keys, "env.success_key=success", f"env.end_on_success={ends}")
    assert -40 <= score["return"] < -5


@needs_maniskill
def test_maniskills_own_wrapper_gives_final_observations():
    cfg = config(f"{__name__}.wrapped", 3, vectorized=True)
    rollout = collector_for(cfg, Steady(describe_env(cfg), 8)).collect(6, Stopwatch())
    late = (rollout.ended & ~rollout.terminated).ravel()
    speeds = rollout.next_obs()["state"][late][:, 0, 2:]
    assert late.sum() == 3 and torch.allclose(speeds, torch.tensor(0.045), atol=1e-4)


@needs_maniskill
def test_the_adapter_resets_single_copies_and_plays_on_after_success(dock_base, monkeypatch):
    from mani_skill.utils import registration

    spec = gymnasium.envs.registration.EnvSpec("ManiDock-v1", ManiDock, disable_env_checker=True)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    monkeypatch.setitem(registration.REGISTERED_ENVS, spec.id, spec)
    keys = ["task=maniskill", "env.kwargs.task=ManiDock-v1"]
    assert improve_and_score(8, *keys)["return"] == -40
    ending = [*keys, "env.n_envs=100", "env.end_on_success=true", "checkpoint=base"]
    score = policytune.run("eval", ending)
    assert score["success"] > 0 and score["return"] > -40


@needs_maniskill
@needs_vulkan
def test_a_real_task_runs_through_every_job_on_the_cpu():
    keys = ["task=maniskill", "env.kwargs.task=PushCube-v1", "env.max_episode_steps=8"]
    policytune.run("ppo", [*keys, *BRIEF, "env.n_envs=1", "policy.horizon_steps=4", "logdir=base"])
    assert 0 < improve_and_score(1)["return"] < 8
    assert Path("finetune/result.json").exists()


@needs_maniskill
@needs_vulkan
def test_maniskills_own_ids_are_known_and_its_images_are_read():
    keys = ["task=gym", "env.name=mani_skill.envs:PickCube-v1", "env.n_envs=1"]
    assert describe_env(cfg := task_of(*keys)).obs == {"state": [42]} and time_limit(cfg) == 50
    spaces = describe_env(task_of(*keys, "env.kwargs.obs_mode=rgb"))
    assert spaces.images == ["sensor_data/base_camera/rgb"]
    with pytest.raises(UserError, match=r"env.n_envs=1"):
        describe_env(task_of(*keys, "env.n_envs=2"))
