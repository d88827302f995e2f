"""Which policy a run returns: paired tests, the ranking, the confirmation and the budget."""

import csv
import re
import shutil
import time

import numpy as np
import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st

import policytune
from policytune.agent.eval.comparison import Results, return_difference, success_difference
from policytune.agent.eval.confirmation import confirm
from policytune.agent.eval.selection import Selection
from policytune.agent.pretrain.pretrain_agent import PretrainAgent
from policytune.agent.tools.report import figures
from policytune.util.checkpoint import read_checkpoint
from policytune.util.errors import RunError

from .helpers import metrics, results, run_with, saved_weights, stop_after
from .small_tasks import AIM_AS_RECORDED, Hold, record_aim, record_dock, task

QUIET = ["wandb=null", "device=cpu", "n_threads=1"]
TUNE = [*QUIET, "critic.width=32", "env.n_envs=8", "logdir=run"]
CLONE = [*QUIET, "train.batch_size=128", "n_episodes=4"]


@pytest.fixture(scope="module")
def aim_data(tmp_path_factory):
    record_aim(path := tmp_path_factory.mktemp("aim") / "aim.npz")
    return path


@pytest.fixture(scope="module")
def aim(aim_data):
    """A base at the optimum of Aim and of Hold."""
    keys = [f"dataset.path={aim_data}", "policy=gaussian", "network.width=32", *AIM_AS_RECORDED]
    logdir = aim_data.parent / "base"
    policytune.run("pretrain", [*CLONE, *keys, "train.n_batches=1500", f"logdir={logdir}"])
    return f"base_policy_path={logdir}"


def plans(path):
    return policytune.load_policy(path).plan(np.linspace(-1, 1, 10, dtype="f").reshape(5, 1, 2))


@given(st.integers(0, 1000), st.integers(2, 60))
def test_the_paired_tests_are_scipys(seed, n):
    new, old = np.random.default_rng(seed).normal(size=(2, n))
    expected = scipy.stats.ttest_rel(new, old, alternative="greater").pvalue
    assert return_difference(new, old)[2:] == pytest.approx((expected, 1 - expected))
    won, lost = int(((new > 0) & (old <= 0)).sum()), int(((new <= 0) & (old > 0)).sum())
    tail = scipy.stats.binom.sf([won - 1, lost - 1], won + lost, 0.5)
    assert success_difference(new > 0, old > 0)[2:] == pytest.approx(tail)


def test_one_lucky_success_does_not_outrank_a_clear_gain_in_return():
    noise = np.random.default_rng(0).normal(size=(3, 64))
    lucky, better = results(noise[0], np.arange(64) < 1), results(5 + noise[1], np.zeros(64, bool))
    selection = Selection()
    assert selection.enter(lucky, 1) and selection.enter(better, 2)
    assert not selection.enter(lucky, 3)
    assert selection.enter(results(noise[2], np.arange(64) < 10), 4)  # ten are not luck


def test_success_is_not_lost_a_little_at_a_time_to_gains_in_return():
    selection = Selection()
    for step in range(10):
        selection.enter(results(np.full(50, step), np.arange(50) < 50 - 2 * step), step)
    assert selection.leader.score["success"] == 0.96


def player(rng, success, mean=0.0):
    return lambda _, n: results(rng.normal(mean, 1, n), rng.random(n) < success)


def share_confirmed(new, old, runs=200):
    rng = np.random.default_rng(0)
    return np.mean([confirm(player(rng, *new), player(rng, *old), "", 64)[0] for _ in range(runs)])


def test_confirmation_passes_real_gains_and_seldom_luck():
    assert share_confirmed([0.5], [0.5]) <= 0.04
    assert share_confirmed([0.65], [0.5], runs=50) >= 0.9
    assert share_confirmed([1.0, 0.5], [1.0], runs=50) >= 0.95
    assert share_confirmed([0.26, 0.5], [0.38], runs=50) == 0  # more return, but less success


@pytest.mark.parametrize(("most", "played"), [(5, [5]), (20, [8, 8, 4]), (None, [8, 8, 16, 32])])
def test_confirmation_keeps_within_its_episodes(most, played):
    asked = []

    def level(stream, n):
        return Results({}, np.zeros(n))

    def unclear(stream, n):
        asked.append(n)
        return Results({}, np.resize([1.5, -1.0], n))

    assert not confirm(unclear, level, "", 8, most_episodes=most).better and asked == played


def test_many_looks_at_equal_policies_seldom_promote_one():
    rng, promoted = np.random.default_rng(0), 0
    for _ in range(30):
        selection, play = Selection(), player(rng, 0.5)
        selection.base = play("", 64)
        selection.enter(selection.base, 0)
        looks = (
            selection.enter(play("", 64), i) and selection.leader_beats_base() for i in range(30)
        )
        promoted += any(looks)
    assert promoted == 0


def test_with_nothing_to_gain_the_base_is_returned(aim, capsys):
    keys = [*TUNE, aim, *task("Aim", 4), "train.n_train_itr=24", "train.val_freq=2"]
    result = policytune.run("finetune", keys)
    assert np.array_equal(plans("run"), plans(aim.split("=")[1]))
    luckiest = max(row.get("eval/success", 0) for row in metrics("run"))
    assert luckiest > result["base_selection"]["success"]
    assert result["improved"] is False and result["final"] == result["base"]
    assert "No checkpoint was significantly better" in capsys.readouterr().out


def test_a_real_gain_is_returned_and_a_stopped_run_keeps_it(aim):
    keys = [*TUNE, aim, *task("Aim", 4, success=False, exact=True, bias=0.15), "train.val_freq=5"]
    keys += ["train.n_critic_warmup_itr=0", "train.actor_lr=1e-3"]
    stop_after(11, "finetune", [*keys, "train.n_train_itr=12"])
    assert np.abs(plans("run") - plans(aim.split("=")[1])).mean() > 0.05
    result = policytune.run("finetune", ["resume=run"])
    assert result["improved"] and result["final"]["return"] > result["base"]["return"] + 0.05
    assert result["ended_by"] == "train.n_train_itr"


@pytest.mark.slow
def test_dock_improves():
    record_dock("dock.npz")
    keys = [*task("Dock", 40), "dataset.path=dock.npz", "network.width=64", "train.n_batches=1500"]
    policytune.run("pretrain", [*CLONE, *keys, "logdir=base"])
    result = policytune.run("finetune", [*TUNE, "base_policy_path=base", "train.n_train_itr=40"])
    assert result["improved"] and result["final"]["success"] > result["base"]["success"] + 0.2


def test_the_guard_and_the_calibration_ignore_the_rewards_units(aim):
    decisions = []
    for number, units in enumerate([{}, {"offset": 50}, {"offset": -3, "scale": 0.01}]):
        keys = [*TUNE, aim, *task("Hold", 40, success=False, **units), f"logdir=run{number}"]
        keys += ["train.actor_lr=1e-2", "train.n_critic_warmup_itr=0", "train.val_episodes=16"]
        result = policytune.run("finetune", [*keys, "train.val_freq=2", "train.n_train_itr=2"])
        decisions.append((result["auto"]["policy.noise_std"], result["rollbacks"]))
    assert decisions == [(0.02, 1)] * 3


def test_a_run_gives_little_noise_to_a_base_that_rarely_succeeds(aim):
    keys = [*TUNE, aim, *task("Aim", 4, bias=0.45), "train.n_train_itr=1"]
    result = policytune.run("finetune", keys)
    assert result["auto"]["policy.noise_std"] <= 0.02
    assert result["base_selection"]["success"] <= 3 / 128


def test_a_rollback_restores_the_critic_the_moments_and_the_reward_scale(aim):
    def look(agent):
        moments = [x["exp_avg_sq"] for x in agent.actor_optimizer.state.values()]
        tensors = [*agent.critic.state_dict().values(), *moments]
        scale = agent.reward_scaler.state_dict()["moments"]
        return torch.cat([x.flatten() for x in tensors]).tolist(), scale

    def ruin(agent):
        agent.policy.mean.last.bias.data -= 5
        for moments in agent.actor_optimizer.state.values():
            moments["exp_avg_sq"] += 1e6

    seen, keys = [], [*TUNE, aim, *task("Aim", 4, success=False, exact=True, bias=0.15)]
    keys += ["train.actor_lr=1e-3", "train.n_critic_warmup_itr=0", "train.val_freq=3"]
    hooks = {"itr3": lambda agent: seen.append(look(agent)), "itr6": ruin}
    hooks["itr1"] = seen.append
    result = run_with("finetune", [*keys, "train.n_train_itr=6"], **hooks)
    assert result["rollbacks"] == 1 and look(seen[0]) == seen[1]


def test_a_rollback_to_the_base_does_not_repeat_the_warm_up(aim):
    def ruin(agent):
        agent.policy.mean.last.bias.data -= 5

    keys = [*TUNE, aim, *task("Aim", 4, success=False, exact=True), "train.val_freq=4"]
    keys += ["train.n_critic_warmup_itr=2", "train.n_train_itr=5", "logdir=out"]
    assert run_with("finetune", keys, itr4=ruin)["rollbacks"] == 1
    assert [row["warming_up"] for row in metrics("out")] == [1, 1, 0, 0, 0]


def test_a_run_whose_actor_never_learned_says_so(aim, capsys):
    keys = [*TUNE, aim, *task("Aim", 4), "train.n_critic_warmup_itr=5", "train.max_env_steps=1500"]
    result = policytune.run("finetune", keys)
    assert result["warnings"] == ["actor_never_learned"] and result["improved"] is False
    assert result["ended_by"] == "train.max_env_steps"
    assert "the actor never learned" in capsys.readouterr().err


def test_the_report_of_a_run_whose_actor_never_learned_is_flat(aim, monkeypatch):
    monkeypatch.setattr(figures, "draw", lambda *_: (b"", b""))
    keys = [*TUNE, aim, *task("Aim", 4), "train.n_critic_warmup_itr=5", "train.val_freq=1"]
    result = policytune.run("finetune", [*keys, "train.n_train_itr=2"])
    policytune.run("report", ["runs=run", "logdir=out"])
    with open("out/curves.csv", newline="") as file:
        wanted = {"metric": "eval/return", "axis": "env_steps"}.items()
        curve = [float(row["mean"]) for row in csv.DictReader(file) if wanted <= row.items()]
    assert curve == [curve[-1]] * 3 and curve[-1] != result["base"]["return"]


def test_a_target_is_named_as_the_end(aim):
    keys = [*TUNE, aim, *task("Aim", 4), "train.target_success=0.1", "train.val_freq=1"]
    assert policytune.run("finetune", keys)["ended_by"] == "train.target_success"


@pytest.fixture
def clock(monkeypatch):
    """Time that passes only when a test says so."""
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    return now


def test_calibration_leaves_most_of_the_time_to_training(aim, clock, monkeypatch):
    step = Hold.step

    def slow_step(self, action):
        clock[0] += 0.01
        return step(self, action)

    monkeypatch.setattr(Hold, "step", slow_step)
    keys = [*TUNE, aim, *task("Hold", 40, success=False), "env.n_workers=0", "train.n_steps=4"]
    # An evaluation takes 12.8 s, and an iteration 1.28 s.
    result = policytune.run("finetune", [*keys, "train.val_episodes=32", "train.max_seconds=20"])
    assert len(metrics("run")) == 16 and result["ended_by"] == "train.max_seconds"
    assert result["auto"]["policy.noise_std"] == 0.02


def test_pretraining_uses_the_time_that_it_is_given(aim_data, clock):
    class Agent(PretrainAgent):
        def run_iteration(self):
            clock[0] += 1
            self.batches += 1000  # far past the default length
            return super().run_iteration()

    keys = [*QUIET, *task("Aim", 4), f"dataset.path={aim_data}", "network.width=8", "logdir=run"]
    keys += ["train.max_seconds=20", "train.batch_size=4000", "n_episodes=4"]
    result = Agent(policytune.load_config("pretrain", keys)).run()
    assert (result["epochs"], result["ended_by"]) == (20, "train.max_seconds")
    assert [row["itr"] for row in metrics("run") if "eval/return" in row] == [5, 10, 15, 20]


@pytest.mark.parametrize("ruined", [False, True])
def test_pretraining_returns_its_last_policy_unless_another_is_shown_better(aim_data, ruined):
    def ruin(agent):
        agent.policy.mean.last.bias.data -= 5 * ruined

    keys = [*CLONE, *task("Aim", 4), f"dataset.path={aim_data}", "policy=gaussian", "logdir=run"]
    keys += ["network.width=32", "train.n_epochs=20", "train.val_freq=1"]
    run_with("pretrain", keys, itr20=ruin)
    scores = [row["eval/success"] for row in metrics("run")]
    assert max(scores) > scores[-1]
    best, last = (saved_weights(f"run/checkpoint/{name}.pt") for name in ("best", "last"))
    assert torch.equal(best, last) != ruined


def test_the_held_out_loss_keeps_to_the_batch_size(aim_data):
    keys = [*QUIET, f"dataset.path={aim_data}", "network.width=8", "train.batch_size=64"]
    agent = PretrainAgent(policytune.load_config("pretrain", [*keys, "train.n_epochs=1"]))
    sizes = []
    agent.policy.encoder.register_forward_hook(lambda _, __, output: sizes.append(len(output)))
    agent.run()
    assert (max(sizes), sum(sizes)) == (64, 200)


def test_resuming_refuses_other_data_and_follows_moved_data(aim_data):
    keys = [*QUIET, f"dataset.path={aim_data}", "network.width=8", "logdir=run"]
    policytune.run("pretrain", [*keys, "train.n_epochs=1"])
    shutil.copy(aim_data, "moved.npz")
    other = dict(np.load(aim_data))
    other["actions"][7] *= 0.5
    np.savez("other.npz", **other)
    with pytest.raises(policytune.UserError, match=r"other\.npz holds other data"):
        policytune.run("pretrain", ["resume=run", "train.n_epochs=2", "dataset.path=other.npz"])
    policytune.run("pretrain", ["resume=run", "train.n_epochs=2", "dataset.path=moved.npz"])
    assert read_checkpoint("run/checkpoint/last.pt")["state"]["itr"] == 2


def test_the_first_of_pretrainings_budgets_ends_it(demos):
    keys = [f"dataset.path={demos}", "wandb=null", "network.width=8"]
    for budgets, end in [((20, 1), "train.n_batches"), ((1, 10**6), "train.n_epochs")]:
        limits = [f"train.n_epochs={budgets[0]}", f"train.n_batches={budgets[1]}"]
        result = policytune.run("pretrain", [*keys, *limits])
        assert (result["epochs"], result["ended_by"]) == (1, end)


def test_a_policy_that_only_warmed_up_does_not_stand_in_for_the_last(aim, capsys):
    def ruin(agent):
        agent.policy.mean.last.bias.data -= 5

    keys = [*TUNE, aim, *task("Aim", 4, success=False, exact=True), "train.val_freq=2"]
    keys += ["train.n_critic_warmup_itr=2", "train.n_train_itr=3"]
    assert run_with("finetune", keys, itr3=ruin)["improved"] is False
    verdict = r"Difference on \d+ confirmation episodes \(the same for both policies\): return -"
    assert re.search(rf"Iteration 3 was compared with it\. {verdict}", capsys.readouterr().out)


def test_a_simulators_error_on_resuming_is_not_blamed_on_the_checkpoint(aim, monkeypatch):
    def broken(self, action):
        raise ValueError("the gripper fell off")

    keys = [*TUNE, aim, *task("Aim", 40, steps=40), "train.n_steps=3", "env.n_workers=0"]
    stop_after(1, "finetune", [*keys, "logdir=run"])
    monkeypatch.setattr("tests.small_tasks.Aim.step", broken)
    with pytest.raises(RunError, match=r"gripper fell off.*The checkpoint is whole"):
        policytune.run("finetune", ["resume=run"])
