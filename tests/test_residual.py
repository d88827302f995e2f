"""The residual job, and its replay buffer."""

import math
import shutil
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from typing import ClassVar

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import policytune
from examples import obstacle
from policytune import UserError
from policytune.agent.env.base import View
from policytune.agent.env.config import EnvConfig
from policytune.agent.env.make import describe_env
from policytune.agent.env.vector import make_vector_env
from policytune.agent.eval import pace
from policytune.agent.eval.calibration import Calibrator
from policytune.agent.policies.policy_file import read_actor, read_policy
from policytune.agent.residual import residual_agent, settle
from policytune.agent.residual.config import ResidualTrainConfig
from policytune.agent.residual.experience import Experience
from policytune.agent.residual.exploration import Noisy
from policytune.agent.residual.gradients import actor_gradients, critic_gradients
from policytune.agent.residual.update import ResidualUpdate
from policytune.agent.rollout.collector import Collector
from policytune.agent.rollout.replay import ReplayBuffer
from policytune.model.network.encoder import ObservationEncoder
from policytune.model.network.settings import EncoderSettings
from policytune.model.policy.build import build_policy
from policytune.model.residual import ResidualPolicy, ResidualShape
from policytune.model.settings import Architecture
from policytune.util.checkpoint import read_checkpoint
from policytune.util.seeding import seeded_init
from policytune.util.stopwatch import Stopwatch

from .helpers import OBSTACLE, ROOT, SMALL, metrics, random_policy, stop_after
from .small_tasks import Dock, record_dock, task

CPU = torch.device("cpu")
BRIEF = [*SMALL, "env.n_envs=2", "train.n_steps=8", "train.batch_size=16", "critic.width=16"]
BRIEF += ["residual.width=16", "residual.n_proposals=2"]


@pytest.fixture(autouse=True)
def short_warm_up(monkeypatch, request):
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr("policytune.agent.residual.settle._FEWEST_WARM_UP_UPDATES", 4)


def counted(end, n_steps):
    """Chunks of 4 in a task that observes its step count, pays 1 a step, and stops at 6."""
    cfg = EnvConfig(name="tests.toy_envs:Counter-v0", kwargs={"end": end}, success_key="at_two")
    spaces, buffer = describe_env(cfg), ReplayBuffer(100, CPU)
    policy = ResidualPolicy(build_policy(spaces, Architecture()), ResidualShape(1, 4, 4, 1, 0))
    private = ObservationEncoder(spaces.select([], ""), 1, EncoderSettings())
    experience = Experience(policy, private, buffer, torch.Generator())
    with closing(make_vector_env(cfg, View(["state"], 1), 1, 4, 1)) as envs:
        collector = Collector(Noisy(policy, 1, 0.0), envs, 1, seed=0)
        for _ in range(n_steps):  # one at a time, so that episodes cross rollouts
            experience.add_rollout(collector.collect(1, Stopwatch()))
    return buffer


@pytest.mark.parametrize(
    ("end", "rows", "rewards", "discounts", "counts"),
    [
        # gamma = 1/2, n = 3. A time limit inside the second chunk bootstraps from the final count.
        # Row 2 is that final observation, so the next episode begins in row 3.
        (None, [0, 1, 3], [4 + 2 / 2, 2, 4 + 2 / 2], [1 / 4, 1 / 2, 1 / 4], [6, 6, 6]),
        # A termination inside the second chunk, and then one together with the time limit.
        (5, [0, 1, 2], [4 + 1 / 2, 1, 4 + 1 / 2], [0, 0, 0], None),
        (6, [0, 1, 2], [4 + 2 / 2, 2, 4 + 2 / 2], [0, 0, 0], None),
    ],
)
def test_n_step_targets_across_episode_ends(end, rows, rewards, discounts, counts):
    buffer = counted(end, 4)
    _, later, reward, discount = buffer.follow(torch.tensor(rows), 3, 0.5)
    assert reward.tolist() == [
        [paid, first] for paid, first in zip(rewards, [1, 0, 1], strict=True)
    ]
    assert discount.tolist() == discounts
    assert counts is None or buffer.column("features")[later].flatten().tolist() == counts


def test_a_running_episode_is_bootstrapped_from_its_newest_row():
    assert not len(counted(None, 1).drawable())
    buffer = counted(None, 2)
    _, later, reward, discount = buffer.follow(torch.tensor([0]), 1, 0.5)
    assert buffer.column("features")[later].item() == 4
    assert (reward[0, 0], discount.item()) == (4, 0.5)


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(6, 40))
def test_a_full_buffer_gives_the_returns_of_its_episodes(seed, n, capacity):
    rng, buffer = np.random.default_rng(seed), ReplayBuffer(capacity, CPU)
    rewards, ends = rng.normal(size=(20, 3)), rng.random((20, 3)) < 0.2
    for t in range(20):
        place = {"place": torch.tensor([[t, env] for env in range(3)])}
        buffer.add(np.arange(3), place, rewards[t], ends[t], ends[t])
    rows, later, reward, discount = buffer.follow(buffer.drawable(), n, 0.9)
    now, later = buffer.column("place")[rows], buffer.column("place")[later]
    assert len(buffer) == capacity and now[:, 0].min() >= 20 - math.ceil(capacity / 3)
    for row, (t, env) in enumerate(now.tolist()):
        total, weight = 0.0, 1.0
        for _ in range(n):
            if weight and (t < 19 or ends[t, env]):
                total, weight, t = (
                    total + weight * rewards[t, env],
                    0.9 * weight * ~ends[t, env],
                    t + 1,
                )
        assert (reward[row], discount[row]) == pytest.approx((total, weight), abs=1e-5)
        assert not weight or later[row].tolist() == [t, env]


@pytest.mark.parametrize(("kind", "n"), [("diffusion", 3), ("gaussian", 1)])
def test_the_untrained_policy_is_its_base_and_the_critics_choose(kind, n):
    base, generator = random_policy(kind, act_steps=3), torch.Generator().manual_seed(0)
    with seeded_init(0, "test"):
        policy = ResidualPolicy(base, ResidualShape(n, 8, 8, 2, 0))
    obs, noise = (
        {"state": torch.randn(20, 1, 5, generator=generator)},
        policy.draw_noise(20, generator),
    )
    each = torch.stack([base.plan(obs, noise[:, i]) for i in range(n)])
    torch.testing.assert_close(policy.plan(obs, noise), each[0])

    policy.bound.fill_(0.1)
    policy.correction.last.bias.data += 100
    each[:, :, :3] += 0.1
    values = [policy.critics(base.encoder(obs), x[:, :3].flatten(1)).mean(0) for x in each]
    best = torch.stack(values).argmax(0)
    torch.testing.assert_close(policy.plan(obs, noise), each[best, torch.arange(20)])
    assert len(set(best.tolist())) == n


def random_residual(n_private=0, depth=2):
    with seeded_init(0, "test"):
        policy = ResidualPolicy(random_policy("gaussian"), ResidualShape(1, 8, 6, depth, n_private))
        for parameter in (*policy.correction.parameters(), *policy.critics.biases):
            parameter.data.normal_(0, 0.3)
    policy.bound.fill_(0.4)
    return policy


@pytest.mark.parametrize(("n_private", "depth"), [(0, 2), (3, 1), (3, 3)])
def test_the_gradients_by_hand_are_autograds(n_private, depth):
    policy, generator = random_residual(n_private, depth), torch.Generator().manual_seed(0)
    sizes = 5 + n_private, policy.action_size, 1
    state, action, target = (torch.randn(16, size, generator=generator) for size in sizes)
    features, target, layers = state[:, :5], target[:, 0], policy.critics.layers()
    with torch.no_grad():
        critic_gradients(layers, torch.cat([state, action], 1), target)
        second = [(weight[1:], bias[1:]) for weight, bias in layers]
        actor_gradients(policy, second, features, state, action, anchor=0.7)
    direction = policy.direction(features, action)
    value = policy.critics(state, action + 0.4 * direction)[1]
    losses = {
        policy.critics: (policy.critics(state, action) - target).square().mean(),
        policy.correction: 0.7 * direction.square().mean() - value.mean() / value.std().detach(),
    }
    for network, loss in losses.items():
        weights = list(network.parameters())
        torch.testing.assert_close([x.grad for x in weights], torch.autograd.grad(loss, weights))


def test_the_noise_drifts_within_chunks_and_across_them():
    actor, generator = Noisy(random_residual(), 1, 0.2), torch.Generator().manual_seed(0)
    obs, added = {"state": torch.zeros(4000, 1, 5)}, []
    for _ in range(2):
        noise = actor.draw_noise(4000, generator)
        plain = Noisy(actor._residual, 1, 0.0).plan(obs, noise)
        added.append((actor.plan(obs, noise) - plain)[:, :, 0].detach())
    added = torch.cat(added, 1).T / 0.2
    steps = torch.arange(len(added))
    torch.testing.assert_close(
        added.cov(), 0.95 ** (steps - steps[:, None]).abs(), atol=0.07, rtol=0
    )


def test_the_target_is_scaled_reward_and_the_lower_critic():
    buffer = counted(None, 4)
    spaces = describe_env(EnvConfig(name="tests.toy_envs:Counter-v0"))
    policy = ResidualPolicy(build_policy(spaces, Architecture()), ResidualShape(1, 4, 4, 1, 0))
    policy.critics.weights[-1].data.zero_()
    policy.critics.biases[-1].data.copy_(torch.tensor([8.0, 4.0]).view(2, 1, 1))
    private = ObservationEncoder(spaces.select([], ""), 1, EncoderSettings())
    update = ResidualUpdate(policy, private, buffer, ResidualTrainConfig(gamma=0.5), None)
    update.reward_scale.usual = 2.0
    # A tenth of (reward / 2 + 10 for a success), and then 4 after the time limit.
    wanted = [0.1 * (5 / 2 + 10) + 4 / 4, 0.1 * (2 / 2) + 4 / 2, 0.1 * (5 / 2 + 10) + 4 / 4]
    assert update.targets(torch.tensor([0, 1, 0])).tolist() == pytest.approx(wanted)


@pytest.mark.parametrize(
    "extra", [[], ["critic.obs_keys=[state]", "residual.bound=0.1"], ["env.n_envs=1"]]
)
def test_a_resumed_run_is_bit_identical(base, extra):
    shutil.copytree(base, "base")
    keys = [
        *BRIEF,
        *extra,
        "base_policy_path=base",
        "train.n_train_itr=5",
        "train.save_model_freq=1",
    ]
    whole = policytune.run("residual", [*keys, "logdir=whole"])
    stop_after(3, "residual", [*keys, "logdir=parts"])
    Path("parts/checkpoint/itr_2.pt").rename("parts/checkpoint/last.pt")  # the buffer is newer
    shutil.rmtree("base")
    parts = policytune.run("residual", ["resume=parts"])
    ends = [
        read_checkpoint(f"{name}/checkpoint/last.pt")["residual"] for name in ("whole", "parts")
    ]
    torch.testing.assert_close(ends[0]["weights"], ends[1]["weights"], atol=0, rtol=0)
    assert ends[0]["weights"]["correction.last.weight"].any()
    assert (whole["env_steps"], whole["final"]) == (parts["env_steps"], parts["final"])
    assert whole["eval_steps"] > 0
    if "env.n_envs=1" not in extra:
        assert whole["env_steps"] > 5 * 2 * 8 * 4  # calibration counts


class Robot(Dock):
    """It keeps a log of what is done to it and to the learner."""

    log: ClassVar[list[str]] = []

    def __init__(self):
        super().__init__()
        self.log.append("build")

    def reset(self, **keys):
        self.log.append("reset")
        return super().reset()  # and it cannot be seeded

    def step(self, action):
        self.log.append("step")
        return super().step(action)

    def close(self):
        self.log.append("close")


@pytest.fixture
def robot(monkeypatch):
    record_dock("dock.npz")
    keys = [*task("Dock", 40), *SMALL, "policy=gaussian", "network.width=8", "train.n_epochs=1"]
    policytune.run("pretrain", [*keys, "dataset.path=dock.npz", "logdir=base"])
    monkeypatch.setattr(Robot, "log", [])
    keys = ["base_policy_path=base", "wandb=null", "n_threads=1", "env.n_envs=1", "task=gym"]
    keys += [f"env._target_={__name__}.Robot", "env.max_episode_steps=40"]
    return [*keys, "env.success_key=success", "train.batch_size=16", "logdir=run"]


@pytest.mark.parametrize("budgets", [[500], [2400, 3000]])
def test_one_environment_is_built_once_and_mostly_trains(robot, monkeypatch, budgets):
    run = ResidualUpdate.run
    monkeypatch.setattr(
        ResidualUpdate, "run", lambda *x, **y: Robot.log.append("update") or run(*x, **y)
    )
    for count, budget in enumerate(budgets, 1):
        keys = ["resume=run"] if count > 1 else robot
        result, log = (
            policytune.run("residual", [*keys, f"train.max_env_steps={budget}"]),
            Robot.log,
        )
        assert log.count("build") == log.count("close") == count
        assert log.count("step") == result["env_steps"] + result["eval_steps"]
        assert 0 < result["eval_steps"] <= log.count("step") / 3
    assert "update" in log and ("step", "update") not in pairwise(log)  # a reset comes between


def test_one_environment_still_has_its_success_key_checked(robot):
    with pytest.raises(UserError, match="success_key=won was in no info"):
        policytune.run("residual", [*robot, "env.success_key=won"])
    assert Robot.log.count("build") == Robot.log.count("close") == 1


def test_demonstrations_become_chunks_from_every_step(base):
    policy = read_policy(base)
    keys = {name: np.zeros((6, *shape), "f") for name, shape in policy.spaces.obs.items()}
    actions = np.linspace(-0.5, 0.5, 12, dtype="f").reshape(6, 2)
    demos = {"states": keys["state"], "actions": actions, "traj_lengths": [6]}
    np.savez("paid.npz", **demos, rewards=np.arange(6.0))
    np.savez("unpaid.npz", **demos)

    def filled(path, *extra):
        keys = [*BRIEF, f"base_policy_path={base}", f"dataset.path={path}", *extra]
        return residual_agent.TrainResidualAgent(policytune.load_config("residual", keys)).buffer

    # Chunks of 4 begin at steps 0 and 4, at 1 and 5, at 2, and at 3.
    buffer = filled("paid.npz")
    assert buffer.column("reward").tolist() == [[paid, 0] for paid in (6, 9, 10, 5, 14, 12)]
    assert buffer.drawable().tolist() == [0, 2]
    taken = policy.action_scaler.unscale(buffer.column("action")[2].view(4, 2))
    np.testing.assert_allclose(taken, actions[1:5], atol=1e-6)
    buffer = filled("unpaid.npz", "env.end_on_success=true", "env.reward_from_success=true")
    assert buffer.column("reward").tolist() == [[won, won] for won in (0, 1, 0, 1, 1, 1)]
    assert len(buffer.drawable()) == 6
    with pytest.raises(UserError, match=r"unpaid\.npz does not say what .* pays"):
        filled("unpaid.npz")


@pytest.mark.parametrize(
    ("updates", "success", "rollbacks", "stalled"),
    [(12_000, 0.5, 0, True), (11_999, 0.5, 0, False), (12_000, 0.75, 0, False),
     (12_000, 0.5, 1, False), (12_000, None, 0, False)],
)  # fmt: skip
def test_a_stall_is_late_safe_and_short_of_success(updates, success, rollbacks, stalled):
    assert settle.has_stalled(updates, success, rollbacks) == stalled


def test_a_stalled_bound_doubles_gradually_and_never_passes_1():
    assert [settle.widening(0.2, n) for n in (-5, 0, 1000, 4000, 9000)] == [1, 1, 1.25, 2, 2]
    assert (settle.widening(0.8, 4000), settle.widening(1.0, 4000)) == (1.25, 1)


@pytest.mark.parametrize(
    ("key", "bears", "expected"),
    [
        ("env.success_key=null", True, (1.0, 0.05, 1)),
        ("env.success_key=null", False, (0.2, 0.005, 1)),
        ("env.success_key=success", True, (1.0, 0.14, 8)),
        ("env.n_envs=1", False, (0.1, 0.0035, 8)),
    ],
)
def test_the_reach_follows_the_task_and_the_noise_that_is_borne(
    base, monkeypatch, key, bears, expected
):
    monkeypatch.setattr(Calibrator, "keeps_most", lambda *_: bears)
    monkeypatch.setattr(Calibrator, "rarely_succeeds", lambda _: False)
    keys = [*BRIEF[:-1], f"base_policy_path={base}", "train.n_train_itr=1", key]
    auto = policytune.run("residual", keys)["auto"]
    names = "residual.bound", "train.noise_std", "residual.n_proposals"
    assert tuple(auto[name] for name in names) == expected


def test_under_a_budget_of_seconds_cheap_evaluations_come_sooner(base, monkeypatch):
    now, timed = [0.0], pace.TimedPace()
    with monkeypatch.context() as patch:
        patch.setattr(pace, "time", SimpleNamespace(perf_counter=lambda: now[0]))
        assert not timed.is_due(25)
        timed.note_evaluation(2)
        now[0] = 9.9
        assert not timed.is_due(25)
        now[0] = 10.1
        assert timed.is_due(25) and not timed.is_due(100)
    monkeypatch.setattr(pace.TimedPace, "is_due", lambda *_: True)
    monkeypatch.setattr(pace.Pace, "has_earned_evaluation", lambda *_: False)
    keys = [*BRIEF, f"base_policy_path={base}", "train.n_train_itr=2", "train.val_freq=null"]
    for budget, evaluated in (("null", False), ("600", True)):
        policytune.run("residual", [*keys, f"train.max_seconds={budget}", f"logdir=run{budget}"])
        assert ("eval/return" in metrics(f"run{budget}")[0]) == evaluated


def test_with_no_gain_the_base_itself_is_returned(base):
    keys = [*BRIEF, f"base_policy_path={base}", "train.n_train_itr=1", "residual.bound=1e-6"]
    result = policytune.run("residual", [*keys, "residual.n_proposals=1", "logdir=run"])
    assert result["improved"] is False and result["final"] == result["base"]
    assert policytune.run("eval", ["checkpoint=run", "n_episodes=4"]) == result["base"]
    page = (ROOT / "docs" / "residual.md").read_text() + (ROOT / "docs" / "outputs.md").read_text()
    assert not {name for name in metrics("run")[-1] if f"`{name}`" not in page}
    with pytest.raises(UserError, match="with a residual, which cannot be trained on"):
        policytune.run("finetune", ["base_policy_path=run/checkpoint/last.pt"])


def test_images_are_encoded_once_and_not_stored():
    obstacle.record(Path("pixels.npz"), pixels=True, n_episodes=2)
    keys = [*OBSTACLE, *SMALL, "env.name=examples.obstacle:ObstaclePixels-v0", "logdir=base"]
    keys += ["policy=flow", "policy.obs_keys=[image]", "network.width=8", "encoder.features=4"]
    policytune.run("pretrain", [*keys, "dataset.path=pixels.npz", "train.n_epochs=1"])
    keys = [*BRIEF, "base_policy_path=base", "train.n_train_itr=1", "logdir=run"]
    policytune.run("residual", keys)
    policy, frames = read_actor("run/checkpoint/last.pt"), []
    policy.base.encoder.cameras[0].register_forward_hook(lambda _, x, y: frames.append(len(y)))
    images = {"image": torch.randint(256, (3, 1, *policy.spaces.obs["image"]), dtype=torch.uint8)}
    noise = policy.draw_noise(3, torch.Generator())
    proposed = policy.choose(images, noise)[1]
    assert frames == [3]
    each = torch.stack([policy.base.act(images, noise[:, i]) for i in range(2)])
    assert (each - proposed).abs().amax((2, 3)).amin(0).max() < 1e-5
    columns = read_checkpoint("run/checkpoint/replay.pt")["columns"]
    assert columns["features"].shape[1] == 4
    assert sum(column[0].numel() for column in columns.values()) == 4 + 2 * 8 + 4


@pytest.mark.slow
def test_it_learns_and_the_result_is_a_policy_like_any_other():
    record_dock("dock.npz")
    keys = [*task("Dock", 40), "wandb=null", "n_threads=1", "network.width=64", "logdir=base"]
    keys += ["policy=flow", "train.n_batches=1000", "train.batch_size=128"]
    policytune.run("pretrain", [*keys, "dataset.path=dock.npz"])
    keys = ["base_policy_path=base", "wandb=null", "n_threads=1", "train.max_env_steps=12000"]
    result = policytune.run("residual", [*keys, "logdir=run"])
    assert result["improved"] and result["base"]["success"] < 0.7 < 0.9 < result["final"]["success"]
    assert policytune.run("eval", ["checkpoint=run", "n_threads=1"]) == result["final"]
    assert policytune.run("collect", ["checkpoint=run", "n_episodes=20"])["success"] > 0.8
    assert policytune.load_policy("run").act([0.5, -0.8, 0, 0]).shape == (2,)
    for form in ("pt2", "onnx"):
        assert policytune.run("export", ["checkpoint=run", f"format={form}"])["max_error"] < 1e-4
