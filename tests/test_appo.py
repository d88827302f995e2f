"""APPO's mathematics and its learner, with workers in this process. test_ray.py starts Ray."""

import copy
import json
import math
import queue
from collections import deque

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import policytune
from policytune import UserError
from policytune.agent.appo.appo_agent import TrainAPPOAgent
from policytune.agent.appo.buffers import MinibatchBuffer, Replay
from policytune.agent.appo.fragment import join
from policytune.agent.appo.vtrace import old_log_prob, plain_returns, vtrace, vtrace_estimator
from policytune.agent.appo.worker import Worker
from policytune.agent.finetune.advantage import Steps, gae, gae_estimator, make_batch
from policytune.util.kl_controller import PeriodicKLController

from .helpers import (
    CUT,
    FIXTURES,
    OBSTACLE,
    ROOT,
    SMALL,
    explore,
    metrics,
    random_policy,
    results,
    run_with,
    slow,
    stop_after,
    weights,
)


class InlinePool:
    """Real workers, taking turns. Each batch has the weights of `lag` broadcasts ago."""

    sampling, n_replaced = False, 0

    def __init__(self, n_workers, lag=2):

        self.workers = [Worker(index) for index in range(n_workers)]
        self.queue, self.sent = queue.Queue(), deque(maxlen=lag + 1)

    def begin(self, setup):
        self.sampling = True
        for seed, worker in enumerate(self.workers):
            worker.start(setup, seed)

    def broadcast(self, weights):
        self.sent.append(copy.deepcopy(weights))

    def next_batch(self, give_up):
        return [worker.sample(self.sent[0]) for worker in self.workers]

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


class InlineAPPO(TrainAPPOAgent):
    def open_workers(self):
        return InlinePool(self.cfg.ray.n_workers)


INLINE = [*SMALL, "_target_=tests.test_appo.InlineAPPO", "train.min_time_s_per_iteration=0"]
INLINE += ["logdir=run", "train.val_freq=20", "train.save_model_freq=100"]
TINY = [*INLINE, "env.n_envs=2", "train.n_steps=8", "train.n_train_itr=6"]


def started(*overrides):
    agent = InlineAPPO(policytune.load_config("appo", [*TINY, *overrides]))
    agent.start()
    return agent


def random_steps(seed, shape=(9, 3)):
    rng = np.random.default_rng(seed)
    rewards, values, finals = rng.normal(size=(3, *shape))
    terminated, truncated = rng.random((2, *shape)) < 0.15
    ended = terminated | truncated
    next_values = np.where(ended, finals, np.vstack([values[1:], finals[-1:]]))
    return Steps(rewards, values, next_values, terminated, ended)


def test_vtrace_by_hand():
    # A time limit after the second step, whose final value is 8, and a fall after the fourth.
    columns = [1, 2, 3, 4], [2, 4, 6, 2], [4, 8, 2, 99], [0, 0, 0, 1], [0, 1, 0, 1]
    rewards, values, next_values, terminated, ended = np.array(columns, float)[..., None]
    steps = Steps(rewards, values, next_values, terminated > 0, ended > 0)
    advantages, targets = vtrace(steps, np.log([[0.5], [3], [2], [0.25]]), 0.5, 0.5)
    # The errors are 1, 2, -2 and 2. Last first: 0.25 * 2, -2 + 0.25 * 0.5, 2, 0.5 * (1 + 0.25 * 2).
    assert (targets - values).ravel() == pytest.approx([0.75, 2, -1.875, 0.5])
    assert advantages.ravel() == pytest.approx([0.5 * (1 + 0.5 * 2), 2, -2 + 0.5 * 0.5, 0.5])


@given(st.integers(0, 1000), st.floats(0, 1), st.floats(0, 1))
def test_on_policy_vtrace_has_the_targets_of_gae(seed, gamma, trace_lambda):
    steps = random_steps(seed)
    targets = vtrace(steps, np.zeros_like(steps.rewards), gamma, trace_lambda)[1]
    np.testing.assert_allclose(targets, steps.values + gae(steps, gamma, trace_lambda), atol=1e-9)


def test_centring_leaves_nothing_of_an_advantage_that_all_actions_share():
    ones, ends = np.ones((1, 3)), np.ones((1, 3), bool)
    estimate = vtrace_estimator(np.log([[0.2, 0.5, 4]]), 0.9, 1.0, centre=True)
    assert estimate(Steps(5 * ones, ones, ones, ends, ends))[0] == pytest.approx(0 * ones)


def test_vtrace_gives_the_numbers_of_rllib():
    recorded = json.loads((FIXTURES / "vtrace.json").read_text())
    arrays = {name: np.array(values) for name, values in recorded["arrays"].items()}
    values, ended = arrays["values"], arrays["ended"] > 0
    steps = Steps(arrays["rewards"], values[:-1], values[1:], ended, ended)
    advantages, targets = vtrace(steps, arrays["log_weights"], recorded["gamma"], 1.0)
    assert ended.sum() > 3
    np.testing.assert_allclose(targets, arrays["targets"], atol=1e-5, rtol=0)
    np.testing.assert_allclose(advantages, arrays["advantages"], atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("critic", "expected"), [(True, [1 + 1 + 2 - 5, 2 + 4 - 6]), (False, [2, 2])]
)
def test_plain_returns(critic, expected):
    never = np.zeros((2, 1), bool)
    steps = Steps(*np.array([[1, 2], [5, 6], [6, 8]], float)[..., None], never, never)
    assert plain_returns(0.5, critic)(steps)[0].ravel().tolist() == expected


def test_the_ratio_is_impacts():
    new, target, behaviour = torch.randn(3, 100, generator=torch.Generator().manual_seed(0))
    expected = (behaviour - target).exp().clamp(max=2) * (new - behaviour).exp()
    torch.testing.assert_close((new - old_log_prob(target, behaviour)).exp(), expected)


def test_the_true_log_probability_of_a_diffusion_chain():
    policy = random_policy("diffusion", denoising_steps=4, ft_denoising_steps=3, act_steps=2)
    sample = explore(policy, 5)
    steps = torch.distributions.Normal(sample.params, policy.step_log_std.exp()[:, None, None])
    expected = steps.log_prob(sample.trace[:, 1:]).sum((1, 2, 3))
    got = policy.chain_log_prob(sample.trace, sample.log_prob, sample.params)
    torch.testing.assert_close(got, expected)


@pytest.mark.parametrize(
    ("kls", "coef"), [([0.01, 0.04], 1.5), ([0.019], 1), ([0.004], 0.5), ([], 1)]
)
def test_the_kl_coefficient(kls, coef):
    controller = PeriodicKLController(1.0, 0.01)
    for kl in kls:
        controller.update(kl)
    assert controller.coef == 1
    controller.adapt()
    assert controller.coef == coef


def test_batches_take_turns():
    buffer, names = MinibatchBuffer(2, 3), iter("abcd")
    assert "".join(buffer.next(lambda: next(names)) for _ in range(12)) == "abababcdcdcd"


def test_replay_keeps_its_proportion_and_its_slots():
    replay = Replay(0.5, 4, torch.Generator().manual_seed(0))
    mixed = [replay.mix([new]) for new in range(101)]
    assert sum(len(batch) - 1 for batch in mixed) == 50
    assert all(batch[0] - 4 <= old < batch[0] for batch in mixed for old in batch[1:])


def test_joined_fragments_give_the_advantages_that_each_gives_alone():
    agent = started("task=cartpole", "env.max_episode_steps=11", "train.n_steps=30")
    agent.run_iteration()
    fragments = agent.workers.next_batch(None)

    def advantages(parts):
        rollout = join(parts, agent.device)
        assert rollout.terminated.any() and (rollout.ended & ~rollout.terminated).any()
        estimate = gae_estimator(0.9, 0.9)
        batch = make_batch(rollout, rollout.reward, agent.policy, agent.critic, estimate, 1000)
        return batch.advantages.view(30, -1)

    apart = torch.cat([advantages([fragment]) for fragment in fragments], 1)
    torch.testing.assert_close(advantages(fragments), apart)
    agent.resources.close()


def test_the_target_is_refreshed_by_updates_and_not_by_steps():
    keys = ["train.num_sgd_iter=3", "train.minibatch_buffer_size=2", "train.use_kl_loss=true"]
    agent, fresh, coefs = started("task=cartpole", *keys), [], []
    for _ in range(12):
        coefs.append(agent.run_iteration()["kl_coef"])
        fresh.append(torch.equal(weights(agent.target.policy), weights(agent.policy)))
    agent.resources.close()
    assert fresh == [*[False] * 5, True] * 2
    assert coefs == [1] * 6 + [0.5] * 6
    assert agent.env_steps == 4 * 2 * 2 * 8


@pytest.mark.parametrize(("interval", "lags"), [(1, [0, 1, 2, 2, 2, 2]), (3, [0, 1, 2, 3, 4, 5])])
def test_lag_and_importance_weights(interval, lags):
    keys = [f"train.broadcast_interval={interval}", "train.normalize_obs=false"]
    policytune.run("appo", [*TINY, "task=cartpole", *keys])
    rows = metrics("run")
    assert [row["policy_lag"] for row in rows] == lags
    assert rows[0]["importance_log_std"] < 1e-6 < rows[-1]["importance_log_std"]
    assert rows[-1]["importance_weight"] < 1


def test_a_worker_samples_with_the_weights_and_scaling_it_is_sent():
    agent = started("task=cartpole")
    start = weights(agent.policy)
    for _ in range(4):
        agent.run_iteration()
    assert not torch.equal(weights(agent.policy), start)
    worker = agent.workers.workers[0]
    worker.sample(agent.workers.sent[-1])
    torch.testing.assert_close(worker._policy.state_dict(), agent.policy.state_dict())
    agent.resources.close()


def test_schedules_follow_the_steps():
    keys = ["train.lr_schedule=[[32,1e-3],[160,0]]", "train.critic_lr=1e-3"]
    keys += ["train.entropy_coeff_schedule=[[0,0.1],[64,0.02]]"]
    policytune.run("appo", [*TINY, "task=cartpole", *keys])
    rows = metrics("run")
    assert [row["actor_lr"] * 1e3 for row in rows] == pytest.approx([1, 0.75, 0.5, 0.25, 0, 0])
    assert rows[0]["critic_lr"] == pytest.approx(2e-3)
    assert [row["ent_coef"] for row in rows[:3]] == pytest.approx([0.06, 0.02, 0.02])


@pytest.mark.parametrize(
    "keys",
    [
        "",
        slow("train.vtrace=false train.use_kl_loss=true train.num_sgd_iter=2"),
        slow("train.vtrace=false train.use_gae=false train.use_critic=false"),
        slow("train.optimizer=rmsprop train.actor_lr=0.05 train.replay_proportion=0.5"),
    ],
)
def test_it_learns_cartpole(keys):
    own = ["task=cartpole", "env.max_episode_steps=100", "env.n_envs=5", "train.n_train_itr=60"]
    own += ["train.actor_lr=2e-3", "train.gamma=0.95", "train.return_window=30"]
    policytune.run("appo", [*INLINE, *own, *keys.split()])
    rows = metrics("run")
    assert rows[0]["train/return"] < 30 and rows[-1]["train/return"] > 55


@pytest.mark.parametrize("kind", ["diffusion", "flow", "gaussian", "gmm"])
def test_every_kind_is_fine_tuned_and_resumes(kind, demos):
    keys = [f"dataset.path={demos}", f"policy={kind}", "network.width=16", "train.n_epochs=1"]
    policytune.run("pretrain", [*OBSTACLE, *SMALL, *keys, CUT, "logdir=base"])
    moving = ["train.actor_lr=1e-4", "train.n_critic_warmup_itr=0"]
    stop_after(3, "appo", [*TINY, "base_policy_path=base", "critic.width=16", *moving])
    policytune.run("appo", ["resume=run", "ray.n_workers=3"])
    rows = metrics("run")
    assert [row["updates"] for row in rows] == [1, 2, 3, 4, 5, 6]
    assert rows[0]["chain_importance_weight"] == pytest.approx(1, abs=1e-3)
    assert rows[2]["chain_importance_weight"] < 0.9999 and rows[2]["approx_kl"] > 0
    assert rows[0]["clip_range"] == pytest.approx(0.24 / 8 if kind == "diffusion" else 0.2)


def test_workers_get_the_chosen_noise_and_the_weights_of_a_rollback(base):
    def ruin(agent):
        agent.best_policy.selection.leader = results(np.full(4, 1e3), np.ones(4, bool))
        agent.policy.tail.mlp.last.bias.data -= 5

    def check(agent):
        worker = agent.workers.workers[0]
        worker.sample(agent.workers.sent[-1])
        assert worker._policy.train_steps == agent.policy.train_steps
        assert worker._policy.tail.mlp.last.bias.min() > -1

    keys = [*TINY, f"base_policy_path={base}", "critic.width=16", "train.val_freq=2"]
    result = run_with("appo", [*keys, "train.n_train_itr=3"], itr2=ruin, itr3=check)
    assert result["rollbacks"] == 1 and "policy.noise_std" in result["auto"]


def test_every_metric_is_explained():
    policytune.run("appo", [*TINY, "task=cartpole", "train.use_kl_loss=true"])
    pages = "".join((ROOT / "docs" / name).read_text() for name in ("outputs.md", "appo.md"))
    assert not {name for name in metrics("run")[-1] if f"`{name}`" not in pages}


def test_the_true_weight_can_drive_vtrace(base):
    keys = ["train.importance_weight=chain", "train.actor_lr=1e-4", "train.n_critic_warmup_itr=0"]
    policytune.run("appo", [*TINY, f"base_policy_path={base}", *keys])
    last = metrics("run")[-1]
    assert last["importance_weight"] == last["chain_importance_weight"] < 0.999  # beyond rounding


def test_a_mixture_trains_from_scratch():
    policytune.run("appo", [*TINY, *OBSTACLE, "policy=gmm"])
    last = metrics("run")[-1]
    assert math.isfinite(last["policy_loss"]) and last["importance_log_std"] > 1e-4


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("train.use_critic=false", "need the critic"),
        ("train.use_gae=false", "unless train.vtrace=false"),
        ("train.lr_schedule=[[5,1],[5,0]]", "rising"),
        ("train.lr_schedule=[1,2]", "must be a list"),
        ("train.lr_schedule=[[0,1]] train.actor_lr_scheduler.linear=true", "not both"),
        ("objective=clip_kl", "train.use_kl_loss"),
        ("task=hopper policy=diffusion", "needs pretraining"),
        ("base_policy_path=nowhere", "does not exist"),
    ],
)
def test_mistakes(keys, message):
    with pytest.raises(UserError, match=message):
        policytune.load_config("appo", ["task=cartpole", *keys.split()])
