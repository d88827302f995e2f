"""Batched simulators: exact episodes, tensors that stay on their device, and one instance."""

import sys
from contextlib import closing, nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

import policytune
from examples import torch_dock
from policytune.agent.env import instance, make
from policytune.agent.env.base import View
from policytune.agent.env.config import EnvConfig
from policytune.agent.env.make import describe_env, time_limit
from policytune.agent.env.vector import make_vector_env
from policytune.agent.eval.comparison import Results, compare
from policytune.agent.eval.evaluate import Evaluator
from policytune.agent.finetune.advantage import gae_estimator, make_batch
from policytune.agent.finetune.tuning.settle import settle as settle_ppo
from policytune.agent.residual.settle import settle as settle_residual
from policytune.agent.rollout.actors import Exploring
from policytune.agent.rollout.collector import Collector
from policytune.model.critic import Critic
from policytune.model.network.settings import CriticSettings
from policytune.model.policy.build import build_policy
from policytune.model.settings import Architecture
from policytune.util.errors import RunError, UserError
from policytune.util.schema import parse
from policytune.util.stopwatch import Stopwatch

from . import batched_tasks
from .batched_tasks import Punctual
from .fake_cuda import fake_cuda, on_gpu
from .helpers import SMALL, metrics, random_policy, results, run_with

DOCK = ["task=gym", "env._target_=examples.torch_dock.TorchDock", "env.success_key=success"]
BRIEF = [*SMALL, "train.n_steps=4", "train.n_train_itr=2", "train.val_freq=1", "critic.width=8"]
BRIEF += ["train.batch_size=32"]
KINDS = {
    "same": {},
    "maniskill's name": {"final": "final_observation"},
    "next": {"mode": "NextStep"},
    "reset by us": {"mode": "Disabled", "takes": "reset_mask"},
}


@pytest.fixture(autouse=True)
def as_a_new_process(monkeypatch):
    monkeypatch.setattr(make, "_described", {})
    monkeypatch.setattr(batched_tasks, "BUILT", [])
    yield
    instance.release()


@pytest.fixture(scope="module")
def dock(tmp_path_factory):
    """A folder with demonstrations, and a tiny base."""
    folder = tmp_path_factory.mktemp("dock")
    torch_dock.record(folder / "demos.npz", 20)
    keys = [f"dataset.path={folder}/demos.npz", f"logdir={folder}/base", "network.width=8"]
    policytune.run("pretrain", [*DOCK, *SMALL, *keys, "policy=gaussian", "train.n_epochs=1"])
    return folder


def config(name, n_envs=5, kwargs=None, **keys):
    target = name if "." in name else f"tests.batched_tasks.{name}"
    keys = {"_target_": target, "n_envs": n_envs, "kwargs": kwargs or {}, **keys}
    return parse(EnvConfig, keys, "env.")


def collector_for(cfg, actor, keys=("state",)):
    envs = make_vector_env(cfg, View(list(keys), 1, on_device=True), cfg.n_envs, 1, 1)
    return Collector(actor, envs, cfg.n_envs, seed=0)


def host(tensor):
    return tensor.cpu().numpy()


@pytest.mark.parametrize("device", [None, "cpu", "cuda:0"])
@pytest.mark.parametrize("size", [1, 4, 8])
@pytest.mark.parametrize("kind", KINDS)
def test_every_chunk_is_planned_from_its_own_episode(kind, size, device):
    with fake_cuda() if device == "cuda:0" else nullcontext():
        cfg = config("Clocks", kwargs={**KINDS[kind], "device": device}, success_key="at_two")
        collector = collector_for(cfg, Punctual(describe_env(cfg), size, device or "cpu"))
        episodes = []
        for _ in range(3):
            rollout = collector.collect(5, Stopwatch())
            age, number = host(rollout.obs["state"]).reshape(5, 5, 2).transpose(2, 0, 1)
            end = np.minimum(age + size, 3 + number)
            assert (number == np.arange(5)).all() and not (age % size).any()
            assert (age[1:] == np.where(rollout.ended, 0, end)[:-1]).all()
            assert (rollout.reward == (end - age) * (age + end - 1) / 2).all()
            assert (host(rollout.next_obs()["state"])[:, 0, 0] == end.ravel()).all()
            assert (rollout.ended == (end == 3 + number)).all() and not rollout.invalid.any()
            assert (rollout.terminated == rollout.ended & (number % 2 == 0)).all()
            assert (rollout.first_success == (age < 2) & (end >= 2)).all()
            episodes += rollout.episodes
    assert set(episodes) == {(total, True) for total in (3, 6, 10, 15, 21)}


@pytest.mark.parametrize("size", [1, 4, 8])
@pytest.mark.parametrize("kind", KINDS)
def test_a_score_counts_short_and_long_episodes_alike(kind, size):
    cfg = config("Clocks", kwargs=KINDS[kind])
    actor = Punctual(describe_env(cfg), size)
    evaluator = Evaluator(cfg, actor, 0, 1)
    played = evaluator.play(actor, "report", 22)
    assert played.returns.tolist() == [3, 6, 10, 15, 21] * 4 + [3, 10]
    assert not evaluator.paired


def test_without_a_final_observation_the_one_before_it_stands_in():
    cfg = config("Clocks", 2, {"final": None})
    rollout = collector_for(cfg, Punctual(describe_env(cfg), 8)).collect(1, Stopwatch())
    assert rollout.final_obs["state"][:, 0, 0].tolist() == [2, 3]


@pytest.mark.parametrize("takes", ["reset_mask", "env_idx"])
@pytest.mark.parametrize("mode", ["SameStep", "NextStep"])
def test_success_ends_an_episode_wherever_one_copy_can_be_reset(mode, takes):
    kwargs = {"mode": mode, "takes": takes, "device": "cpu"}
    cfg = config("Clocks", kwargs=kwargs, success_key="at_two", end_on_success=True)
    rollout = collector_for(cfg, Punctual(describe_env(cfg), 1)).collect(6, Stopwatch())
    assert rollout.episodes == [(1, True)] * 15


def test_a_time_limit_is_taken_if_the_simulator_keeps_to_it_anyway():
    actor = Punctual(describe_env(config("Clocks")), 1)
    assert collector_for(config("Clocks", max_episode_steps=7), actor).collect(7, Stopwatch())
    with pytest.raises(UserError, match="resets its copies itself"):
        collector_for(config("Clocks", max_episode_steps=6), actor)


def test_a_gpus_observations_are_mapped_there_as_they_would_be_on_the_host():
    image = {"camera": "camera", "flip": "both", "crop": [1, 2, 10, 11], "resize": [4, 5]}
    obs_map = {"top": image, "raw": "camera", "state": ["gears", "arm/joints[1:3]"]}
    cfg, seen = config("Gallery", 3, {"device": "cuda"}, obs_map=obs_map), []
    with fake_cuda():
        for on_device in (False, True):
            envs = make_vector_env(cfg, View(list(obs_map), 2, on_device), 3, 1, 1)
            seen.append(envs.reset(np.arange(3), [0]))
        assert all(map(on_gpu, seen[1].values()))
        here, there = seen[0], {name: host(x) for name, x in seen[1].items()}
    assert here["state"][0, 0, :5].tolist() == [0, 1, 1, 0, 0]
    assert all(np.array_equal(here[name], there[name]) for name in ("state", "raw"))
    assert there["top"].shape == (3, 2, 4, 5, 3) and there["top"].dtype == np.uint8
    assert np.abs(here["top"].astype(int) - there["top"]).max() <= 1


def waits_in_a_rollout(n_envs, denoising_steps, chunk, autoreset):
    kwargs = {"device": "cuda:0", "autoreset": autoreset}
    cfg = config("examples.torch_dock.TorchDock", n_envs, kwargs, success_key="success")
    keys = {"kind": "diffusion", "denoising_steps": denoising_steps, "horizon_steps": chunk}
    architecture = parse(Architecture, {"policy": keys, "network": {"width": 8}})
    with fake_cuda() as gpu:
        spaces = describe_env(cfg)
        policy = build_policy(spaces, architecture)
        policy.begin_finetuning()
        critic = Critic(policy.encoder.n_features, spaces, 1, CriticSettings(width=8)).to("cuda")
        collector = collector_for(cfg, Exploring(policy.to("cuda")))
        collector.collect(1, Stopwatch())
        # Episodes end at different steps, and all are near their limit.
        batched_sim = make.held_batch(cfg, make.task_spec(cfg)).envs
        batched_sim.age = 39 - torch.arange(n_envs, device="cuda") % 11
        gpu.syncs.clear()
        rollout = collector.collect(6, Stopwatch())
        in_rollout = dict(gpu.syncs)
        batch = make_batch(rollout, rollout.reward, policy, critic, gae_estimator(0.9, 0.9), 999)
        assert gpu.syncs == in_rollout and len(rollout.episodes) > n_envs / 3
        assert on_gpu(batch.advantages) and on_gpu(batch.obs["state"])
    instance.release()
    assert len(in_rollout) == 1, in_rollout  # the one transfer of rewards and flags
    return sum(in_rollout.values())


@pytest.mark.parametrize(
    ("chunk", "autoreset", "waits"), [(4, False, 6), (1, True, 6), (4, True, 24)]
)
def test_waits_for_the_gpu_grow_with_neither_copies_nor_denoising_steps(chunk, autoreset, waits):
    """One for each chunk, or for each step where copies plan at different times."""
    for n_envs, denoising_steps in ((12, 2), (12, 10), (300, 2)):
        counted = waits_in_a_rollout(n_envs, denoising_steps, chunk, autoreset)
        assert 0 <= counted - waits < (chunk if autoreset else 1)  # a copy may begin mid-chunk


@pytest.mark.parametrize(
    ("job", "autoreset"),
    [("finetune", False), pytest.param("residual", True, marks=pytest.mark.slow)],
)
def test_a_job_trains_and_resumes_with_its_simulator_on_the_gpu(dock, job, autoreset):
    keys = [f"base_policy_path={dock}/base", *BRIEF, "env.n_envs=6", "logdir=run", "device=cuda:1"]
    keys += [f"env.kwargs.autoreset={autoreset}"]
    keys += ["policy.noise_std=0.1" if job == "finetune" else "residual.bound=0.1"]
    with fake_cuda() as gpu, pytest.MonkeyPatch.context() as patch:
        patch.setattr("policytune.agent.residual.settle._FEWEST_WARM_UP_UPDATES", 2)
        policytune.run(job, keys)
        result = policytune.run(job, ["resume=run", "train.n_train_itr=3"])
    assert gpu.used == {torch.device("cuda:1")}
    assert len(metrics("run")) == 3 and -40 <= result["final"]["return"] < 0


def test_a_simulator_that_is_built_to_choose_the_head_is_on_the_jobs_gpu():
    with fake_cuda() as gpu:
        policytune.load_config("ppo", [*DOCK, "device=cuda:1"])
    assert gpu.used == {torch.device("cuda:1")}


@pytest.mark.parametrize("name", ["OnlyBatch", "OnlyDock"])
@pytest.mark.parametrize("job", ["pretrain", "finetune", "residual", "eval", "collect", "inspect"])
def test_one_instance_serves_a_whole_job(dock, job, name, capsys):
    keys = ["task=gym", f"env._target_=tests.batched_tasks.{name}", "env.success_key=success"]
    keys += ["env.n_envs=1", "env.max_episode_steps=10"] if name == "OnlyDock" else ["env.n_envs=6"]
    data, base = f"dataset.path={dock}/demos.npz", f"{dock}/base"
    scoring = [f"checkpoint={base}", "n_episodes=3", "n_threads=1"]
    keys += {
        "pretrain": [*SMALL, data, "policy=gaussian", "network.width=8", "train.n_epochs=1"],
        "finetune": [*BRIEF, f"base_policy_path={base}", "train.n_critic_warmup_itr=0"],
        "residual": [*BRIEF, f"base_policy_path={base}"],
        "inspect": [*scoring, data, "train.n_steps=2"],
    }.get(job, scoring)
    policytune.run(job, keys)
    assert len(batched_tasks.BUILT) == 1
    if job == "finetune":
        assert capsys.readouterr().out.count("unpaired") == 2  # at first, and with the verdict


def test_the_replay_buffer_links_no_rows_across_an_evaluation_or_a_gap(dock):
    keys = [f"base_policy_path={dock}/base", *BRIEF, "env.n_envs=6", "env.kwargs.autoreset=true"]
    keys += ["train.n_steps=13", "train.val_freq=2", "train.n_train_itr=4", "residual.bound=0.1"]

    def check(agent):
        buffer = agent.buffer
        rows = (buffer.column("successor") >= 0).nonzero()[:, 0]
        states = buffer.column("private")[:, -1]
        now, later = states[rows], states[buffer.column("successor")[rows]]
        # Four steps of at most 0.15. A row of another episode would lie anywhere.
        assert len(rows) > 300 and (now - later)[:, :2].abs().max() < 0.6

    run_with(
        "residual", [*keys, "critic.obs_keys=[state]", "train.updates_per_chunk=0.1"], itr4=check
    )


def test_a_lone_environment_outlasts_a_lost_evaluation_but_not_many():
    name = "tests.odd_envs.Slope"
    cfg = config(name, 1, {"diverges": True, "share": 1}, max_episode_steps=10)
    policy = random_policy("gaussian", horizon_steps=2)
    with closing(Evaluator(cfg, policy, 0, 1)) as evaluator:
        for _ in range(7):
            assert evaluator.play(policy, "report", 1).lost.all()
        with pytest.raises(RunError, match="NaN"):
            evaluator.play(policy, "report", 1)


def test_unpaired_results_get_welchs_and_fishers_tests():
    rng = np.random.default_rng(0)
    new = results(rng.normal(0.5, 3, 40), rng.random(40) < 0.7)
    old = results(rng.normal(0, 1, 40), rng.random(40) < 0.4)
    returns, success, _ = compare([new], [Results.unpack(old._replace(paired=False).pack())])
    welch = stats.ttest_ind(new.returns, old.returns, equal_var=False, alternative="greater")
    table = [[x.successes.sum(), 40 - x.successes.sum()] for x in (new, old)]
    assert (returns.z, returns.p_higher) == pytest.approx((welch.statistic, welch.pvalue))
    assert success.p_higher == pytest.approx(stats.fisher_exact(table, "greater").pvalue)
    assert success.p_lower == pytest.approx(stats.fisher_exact(table, "less").pvalue)


def test_defaults_follow_thousands_of_copies_and_typed_values_stand(dock):
    def train(job, *keys):
        start = DOCK if job == "ppo" else [f"base_policy_path={dock}/base"]
        cfg = policytune.load_config(job, [*start, *keys])
        return (settle_residual(cfg, 4) if job == "residual" else settle_ppo(cfg, 2)[0]).train

    for job, usual in (("ppo", 256), ("finetune", 32)):
        few, many = train(job), train(job, "env.n_envs=4096")
        assert (few.n_steps, many.n_steps, many.batch_size) == (usual, 16, 32 * few.batch_size)
        assert (many.val_freq, many.val_episodes) == (20, 1024 if job == "finetune" else 32)
        typed = train(job, "env.n_envs=4096", "train.n_steps=99", "train.batch_size=77")
        assert (typed.n_steps, typed.batch_size) == (99, 77)
    long = ["env._target_=tests.batched_tasks.Clocks", "env.success_key=null", "env.n_envs=4096"]
    assert train("ppo", *long).val_freq == 63  # 1,000 steps fit between two evaluations
    few, many = train("residual"), train("residual", "env.n_envs=4096")
    assert (few.n_steps, few.updates_per_chunk, few.max_env_steps) == (16, 1, 100_000)
    assert many.n_steps * 4096 * many.updates_per_chunk == 256
    assert (many.buffer_size, many.max_env_steps) == (256 * 4096, 2000 * 4096)
    assert train("residual", "env.n_envs=4096", "train.max_env_steps=9").max_env_steps == 9


# Isaac Lab, by its stand-in


@pytest.fixture
def isaac(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent / "isaac_lab")
    import isaaclab

    return isaaclab.EVENTS


def isaac_task(name, **keys):
    keys = {"name": "policytune/IsaacLab-v0", "kwargs": {"task": f"Isaac-{name}-v0"}, **keys}
    return parse(EnvConfig, {"n_envs": 16, "obs_map": {"state": "critic"}, **keys}, "env.")


class Drifting(Punctual):
    def plan(self, obs, noise):
        return torch.full((len(noise), self.act_steps, 2), 0.5)


def test_isaac_lab_is_built_once_for_all_jobs(isaac):
    keys = ["task=isaaclab", "env.kwargs.task=Isaac-Reach-v0", "env.success_key=success"]
    cfg = policytune.load_config("ppo", [*keys, "env.n_envs=8"]).env
    spaces, before = describe_env(cfg), len(isaac)
    assert spaces.obs == {"critic": [1], "position": [2], "wrist": [8, 8, 3]}
    assert spaces.images == ["wrist"] and time_limit(cfg) == 6
    few = [*BRIEF, "env.n_envs=8"]
    policytune.run("ppo", [*keys, *few, "policy.obs_keys=[position]", "logdir=base"])
    for job in ("finetune", "residual"):
        result = policytune.run(job, [*few, "base_policy_path=base", "critic.obs_keys=[critic]"])
        assert result["final"]["episodes"] == 4
    assert 0 < policytune.run("eval", ["checkpoint=base", "env.n_envs=8"])["success"] < 1
    assert len(isaac) == before and isaac.count("app") == 1


@pytest.mark.parametrize(("name", "last_age"), [("Reach", 5), ("Reach-Old", 4)])
def test_isaac_labs_time_limits_and_termination_terms(isaac, name, last_age):
    cfg = isaac_task(name, success_key="success", max_episode_steps=5)
    rollout = collector_for(cfg, Drifting(describe_env(cfg), 4)).collect(20, Stopwatch())
    late = (rollout.ended & ~rollout.terminated).ravel()
    assert late.any() and (rollout.next_obs()["state"][late] == last_age).all()
    assert rollout.terminated.any() and (rollout.first_success == rollout.terminated).all()


def test_only_isaac_labs_manager_based_tasks_can_end_on_success(isaac):
    keys = {"success_key": "near", "end_on_success": True}
    actor = Drifting(describe_env(cfg := isaac_task("Reach", **keys)), 1)
    rollout = collector_for(cfg, actor).collect(20, Stopwatch())
    assert rollout.terminated.any() and (rollout.first_success == rollout.terminated).all()
    assert (rollout.obs["state"].view(20, 16)[1:][rollout.ended[:-1]] == 0).all()
    with pytest.raises(UserError, match="resets its copies itself"):
        collector_for(isaac_task("Direct", **keys), actor)


@pytest.mark.parametrize(
    ("task", "module", "advice"),
    [("envpool", "envpool", r"\.\[envpool\]"), ("maniskill", "mani_skill.envs", r"\[maniskill\]")],
)
def test_a_missing_library_is_named(task, module, advice, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UserError, match=advice):
        policytune.run("ppo", [f"task={task}", "env.kwargs.task=Any-v1", *SMALL])
