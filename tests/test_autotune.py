"""Each automatic part's rule, and that it works in a run."""

import copy
import math
from functools import partial

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st

import policytune
from policytune.agent.eval.calibration import LEVELS, Calibrator
from policytune.agent.eval.guard import Guard, clear_fall
from policytune.agent.finetune.tuning.learning_rate import (
    ActionProbe,
    LearningRateController,
    highest_scale,
    update_size,
)
from policytune.agent.finetune.tuning.settle import settle, task_defaults
from policytune.agent.finetune.tuning.trend import Trend
from policytune.agent.finetune.tuning.warm_up import WarmUp
from policytune.agent.policies.policy_file import read_policy
from policytune.util.checkpoint import read_checkpoint

from .ailing_envs import ailing
from .helpers import (
    CUT,
    OBSTACLE,
    SHORT,
    SMALL,
    finetuner,
    metrics,
    random_policy,
    results,
    run_with,
    saved_weights,
    stop_after,
    weights,
)

TINY = [*SMALL, "env.n_envs=8", "critic.width=32"]


def returning(mean, spread=1.0, n=32):
    return results(mean + spread * np.resize([-1.0, 1.0], n))


def succeeding(count, n=100, mean=0.0):
    return results(np.full(n, mean), np.arange(n) < count)


def zero():
    """The return of random actions."""
    return 0.0


@pytest.fixture(scope="module")
def skilled(demos, tmp_path_factory):
    """A base that reaches the goal, and so has something to lose."""
    logdir = tmp_path_factory.mktemp("skilled")
    keys = [f"dataset.path={demos}", f"logdir={logdir}", "network.width=64", "policy.predict=x0"]
    keys += ["policy.denoising_steps=4", "train.n_batches=600", "train.val_freq=1000"]
    policytune.run("pretrain", [*OBSTACLE, *SMALL, *keys])
    return logdir


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ((1000, 4, False, True), (0.9697, 0.85, 32, 32)),  # Hopper, with one tuned step
        ((1000, 4, False, False), (0.99, 0.95, 32, 32)),  # and with ten
        ((200, 4, True, True), (0.98, 0.9, 50, 96)),  # door
        ((300, 8, True, False), (0.9737, 0.9, 38, 64)),  # Push-T: 37.5 chunks
        ((800, 4, True, True), (0.995, 0.9, 128, 32)),
        ((50, 1, True, False), (0.98, 0.975, 50, 128)),
        ((20, 4, True, True), (0.95, 0.9, 32, 128)),
        ((None, 1, False, True), (0.98, 0.9, 32, 32)),
    ],
)
def test_horizons_follow_the_time_limit_and_the_chunk(task, expected):
    assert task_defaults(*task) == expected


@given(st.floats(0.001, 0.3), st.booleans())
def test_the_search_finds_the_largest_noise_that_is_borne(bearable, starts_high):
    found = Calibrator(returning(100), zero).search(
        list(LEVELS), lambda x: returning(61 if x <= bearable else 59), starts_high=starts_high
    )
    assert found.chosen == max([LEVELS[0], *(x for x in LEVELS if x <= bearable)])
    assert found.chosen in found.tried and len(found.tried) <= 3 + starts_high
    assert (len(found.tried) == 1) == (starts_high and bearable >= LEVELS[-1])


def test_most_of_a_score_is_of_success_where_there_is_enough_of_it():
    def keeps_most(base, noisy, random=0):
        return Calibrator(base, lambda: random).keeps_most(noisy)

    assert keeps_most(succeeding(50, mean=9), succeeding(31, mean=1))
    assert not keeps_most(succeeding(50, mean=9), succeeding(29, mean=9))
    assert keeps_most(succeeding(3, mean=9), succeeding(0, mean=8))
    assert not keeps_most(succeeding(6, mean=9), succeeding(0, mean=8))
    assert keeps_most(returning(-100), returning(-139), random=-200)
    assert not keeps_most(returning(-100), returning(-141), random=-200)


@pytest.mark.parametrize("has_signal", [False, True])
@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_base_that_rarely_succeeds_gets_little_noise(count, has_signal):
    won = np.arange(128) < count
    base = results(won, won if has_signal else None)
    assert Calibrator(base, zero).search(list(LEVELS), lambda _: base).chosen == 0.02


def test_a_bold_search_gives_a_weak_base_more_unless_its_return_clearly_falls():
    def chosen(base, noisy):
        return Calibrator(base, zero, bold=True).search(list(LEVELS), noisy).chosen

    won = np.arange(32) < 2
    assert chosen(results(won, won), lambda _: results(0 * won, 0 * won)) == 0.1
    shaped = succeeding(2, mean=9)
    assert chosen(shaped, lambda level: shaped if level <= 0.01 else succeeding(0, mean=1)) == 0.01


def test_a_fall_is_clear_only_beyond_the_noise_of_the_paired_differences():
    best = returning(1000, 300)  # the episodes' own luck, which cancels
    # The differences have a standard error of 10 / sqrt(31), and Student's 99.5% point is 2.744.
    edge = 2.744 * 10 / math.sqrt(31)
    assert clear_fall(best, returning(1000 - 0.99 * edge, 310), zero) is None
    fall = clear_fall(best, returning(1000 - 1.01 * edge, 310), lambda: 500)
    assert fall.share == pytest.approx(1.01 * edge / 500)
    assert clear_fall(succeeding(60), succeeding(53), zero) is None  # 1 in 128
    assert clear_fall(succeeding(60), succeeding(30), zero) == (0.5, "success fell from 60% to 30%")
    assert clear_fall(succeeding(9, mean=-20), succeeding(9, mean=-30), lambda: -40).share == 0.5
    assert clear_fall(returning(9, n=1), returning(1, n=1), zero) is None


def test_the_guard_seldom_stirs_at_luck_alone():
    rng, rollbacks = np.random.default_rng(0), 0
    for _ in range(50):
        guard, best = Guard(), succeeding(0, 96)
        for won in rng.random((10, 96)) < 0.5:
            now = results(won, won)
            best = now if won.mean() >= best.score["success"] else best
            guard.calls_for_rollback(clear_fall(best, now, zero))
        rollbacks += guard.rollbacks
    assert rollbacks < 0.05 * 500


def test_the_guard_cuts_by_the_fall_bears_a_small_one_twice_and_relents():
    def judge(mean):
        return guard.calls_for_rollback(clear_fall(returning(1000), returning(mean), zero))

    guard = Guard()
    assert [judge(950) for _ in range(3)] == [False, False, True]
    assert guard.caution == 0.5
    assert judge(400) and guard.caution == 0.125
    assert not judge(1000) and guard.caution == 0.125 * 1.25
    assert guard.rollbacks == 2


def test_an_update_is_as_large_as_its_nearer_limit_says():
    at_the_kl_limit = partial(update_size, kl=0.02, clip_range=0.2)
    assert at_the_kl_limit(move_in_noise=0.11, has_goal=True) == pytest.approx(1)
    assert at_the_kl_limit(move_in_noise=0.44, has_goal=True) == pytest.approx(2)
    assert at_the_kl_limit(move_in_noise=0.36, has_goal=False) == pytest.approx(3)


@pytest.mark.parametrize("share", [1, 0.25])
@given(right=st.floats(0.01, 4))
def test_the_step_size_finds_its_level_and_leaves_the_schedule_its_say(share, right):
    step = LearningRateController()
    for _ in range(30):
        step.observe(math.sqrt(step.scale * share / right), share)
    assert step.scale == pytest.approx(right, rel=1e-3)


def test_a_broken_or_idle_update_moves_the_step_size_within_bounds():
    step = LearningRateController()
    step.observe(math.nan, 1)
    assert step.scale == pytest.approx(0.01 / 3)
    for _ in range(20):
        step.observe(0, 1)
    assert step.scale == 10


def test_one_tuned_step_has_a_ceiling_on_its_learning_rate():
    one, many = (random_policy("diffusion", ft_denoising_steps=n).settings for n in (1, 2))
    assert [highest_scale(one, 0.02), highest_scale(one, 0.24), highest_scale(many, 0.02)] == [
        3,
        10,
        10,
    ]
    step = LearningRateController()
    for _ in range(20):
        step.observe(0, 1, most=3)
    assert step.scale == 3


def test_costly_evaluations_are_spaced_out(base):
    keys = ["logdir=run", "env.n_envs=2", "train.n_steps=1", "train.n_train_itr=45"]
    finetuner(base, *keys, "train.val_freq=auto", CUT, "train.val_episodes=5").run()
    # An evaluation takes 60 steps and an iteration 8, so the one at iteration 20 is not yet earned.
    assert [row["itr"] for row in metrics("run") if "eval/return" in row] == [5, 10, 40, 45]


def test_the_probe_measures_how_far_actions_moved():
    policy = random_policy("gaussian")
    probe = ActionProbe(policy, {"state": torch.randn(9, 1, 5)}, torch.Generator())
    assert probe.move(policy) == 0
    with torch.no_grad():
        policy.mean.last.bias += 0.03
    assert probe.move(policy) == pytest.approx(0.03, rel=1e-4)


def test_a_fall_is_excused_only_while_training_beats_the_leaders():
    trend = Trend()
    trend.add([(10.0, False), (math.nan, False), (20.0, False)], has_goal=False)
    assert not trend.outgrows_leader  # nothing is known of the leader yet
    trend.close_window(leads=True)
    assert trend.at_leader == 15 and not trend.outgrows_leader
    trend.add([(16.0, False)], has_goal=False)
    assert trend.outgrows_leader
    trend.add([(13.0, False)], has_goal=False)
    assert not trend.outgrows_leader


def test_the_learning_rate_settles_while_the_gains_pause():
    trend, shares = Trend(), []
    for successes in [1, 1, 0, 1, 1, 1, 1, 1, 1, 1, 2]:
        trend.add([(0.0, number < successes) for number in range(2)], has_goal=True)
        trend.close_window(leads=False)
        shares.append(trend.share)
    assert shares == [1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.25, 0.25, 1]


def test_a_clean_chunk_is_tuned_in_its_last_step_under_a_falling_noise(demos):
    keys = [f"dataset.path={demos}", "logdir=base", "network.width=16", "train.n_epochs=1"]
    policytune.run("pretrain", [*OBSTACLE, *SMALL, *keys, CUT, "policy.predict=x0"])
    keys = [*SHORT, "base_policy_path=base", "logdir=run", "policy.act_steps=2", "train.n_steps=2"]
    auto = policytune.run("finetune", [*keys, "train.n_train_itr=5"])["auto"]
    assert (auto["train.batch_size"], auto["objective.clip_range"]) == (320, 0.06)
    policytune.run("finetune", ["resume=run", "train.n_train_itr=11"])
    assert [row["itr"] for row in metrics("run") if "eval/return" in row] == [5, 10, 11]
    tuned = read_policy("run/checkpoint/last.pt").settings
    assert tuned.ft_denoising_steps == 1
    assert tuned.final_noise_std == pytest.approx(auto["policy.noise_std"] / 3, abs=1e-6)


def test_the_warm_up_waits_for_a_reward_and_a_critic_but_not_for_ever():
    def updates(explained, rewarded=True):
        warm_up = WarmUp()
        for count, share in enumerate(explained):
            warm_up.observe(share, rewarded)
            if warm_up.over:
                return count
        return None

    assert updates([0.9, 0.1, None, 0.4]) == 3
    assert updates([0.0] * 30) == 10
    assert updates([0.9] * 30, rewarded=False) is None


def test_a_default_run_reports_its_choices_and_keeps_auto_in_its_config(skilled, capsys):
    keys = [*TINY, f"base_policy_path={skilled}", "logdir=run", "train.val_episodes=auto"]
    keys += ["policy.ft_denoising_steps=4"]  # with one, the learning rate stops at its ceiling
    result = policytune.run("finetune", [*keys, "train.n_train_itr=30"])
    chosen, rows, said = result["auto"], metrics("run"), capsys.readouterr().out
    assert (chosen["train.gamma"], chosen["train.n_steps"]) == (0.95, 32)
    assert f"policy.noise_std={chosen['policy.noise_std']}" in said and "train.gamma=0.95" in said
    saved = read_checkpoint("run/checkpoint/best.pt")["policy"]["architecture"]["policy"]
    assert saved["noise_std"] == chosen["policy.noise_std"]
    with open("run/config.yaml") as file:
        config = yaml.safe_load(file)
    assert config["policy"]["noise_std"] == config["train"]["actor_lr"] == "auto"
    assert [row["warming_up"] for row in (rows[0], rows[-1])] == [1, 0]
    # Updates go as the root of the learning rate, which falls over the run.
    sizes = [row["update_size"] / math.sqrt(1 - (row["itr"] - 1) / 30) for row in rows[-10:]]
    assert np.mean(sizes) == pytest.approx(1, abs=0.3)
    assert result["final"]["return"] > result["base"]["return"] + 5 and result["warnings"] == []
    steering = rows[0]["time/calibration"] + sum(row.get("time/evaluation", 0) for row in rows)
    parts = sum(row[f"time/{x}"] for row in rows for x in ("sampling", "simulator", "update"))
    assert result["train_seconds"] > steering + parts


def test_a_number_turns_off_its_own_tuning_and_not_the_guard(base):
    keys = [
        "train.actor_lr=3e-5",
        "policy.noise_std=0.07",
        "logdir=run",
        f"base_policy_path={base}",
    ]
    agent = policytune.TrainPPOAgent(policytune.load_config("finetune", [*SHORT, *keys]))
    auto = agent.run()["auto"]
    assert "train.gamma" in auto and not auto.keys() & {"train.actor_lr", "policy.noise_std"}
    assert {row["actor_lr"] for row in metrics("run")} == {3e-5}
    assert agent.policy.settings.noise_std == 0.07 and "rollbacks" in metrics("run")[-1]


@pytest.mark.parametrize("kind", ["flow", "gaussian", "gmm", "bounded_gaussian"])
def test_every_kind_explores_with_the_noise_that_was_chosen(demos, kind):
    keys = [f"dataset.path={demos}", "logdir=base", "network.width=16", "train.n_epochs=1"]
    policytune.run("pretrain", [*OBSTACLE, *SMALL, *keys, CUT, f"policy={kind}"])
    chosen = finetuner("base", "logdir=auto").run()["auto"]["policy.noise_std"]
    finetuner("base", "logdir=typed", f"policy.noise_std={chosen}").run()
    assert torch.equal(*(saved_weights(f"{run}/checkpoint/last.pt") for run in ("auto", "typed")))


def test_the_recipes_have_nothing_automatic(base):
    for job, keys in {
        "finetune": [
            f"base_policy_path={base}",
            "experiment=dppo_hopper",
            "policy.ft_denoising_steps=6",
        ],
        "ppo": ["experiment=cartpole_classic"],
    }.items():
        cfg, auto = settle(policytune.load_config(job, keys), 2)
        assert not auto and not cfg.train.guard


def test_noise_cannot_be_calibrated_from_scratch():
    with pytest.raises(policytune.UserError, match="measures a base policy"):
        policytune.load_config("ppo", ["task=hopper", "policy.noise_std=auto"])
    with pytest.raises(policytune.UserError, match="this pretrain job"):
        policytune.load_config("pretrain", ["dataset.path=.", "policy.noise_std=auto"])
    with pytest.raises(policytune.UserError, match="gamma must be a number or auto"):
        policytune.load_config("ppo", ["task=hopper", "train.gamma=automatic"])


def ruin(agent):
    with torch.no_grad():
        agent.policy.tail.mlp.last.bias -= 5


def guarded(base, logdir, *keys):
    common = [f"base_policy_path={base}", f"logdir={logdir}", "train.val_episodes=16"]
    return [*TINY, *common, "train.val_freq=3", "train.n_train_itr=9", *keys]


def test_a_ruined_policy_is_rolled_back_and_the_log_says_what_to_change(skilled, capsys):
    seen = {}

    def look(agent):
        seen.update(now=weights(agent.policy), best=copy.deepcopy(agent.policy))
        seen["best"].load_state_dict(read_checkpoint(agent.folder.best)["policy"]["weights"])

    keys = guarded(skilled, "run", "train.actor_lr=1e-4")
    result = run_with("finetune", keys, itr3=ruin, itr4=look)
    assert torch.equal(seen["now"], weights(seen["best"]))  # the critic warms up again
    rows, said = metrics("run"), capsys.readouterr().err
    assert result["rollbacks"] == 1 and rows[3]["actor_lr"] == 2.5e-5
    assert rows[2]["eval/success"] == 0 and rows[-1]["eval/success"] == 1
    assert "At iteration 3 the success fell from 100% to 0%" in said
    assert "train.actor_lr=0.0001 may be too high" in said


def test_without_the_guard_it_stays_ruined_but_the_base_is_returned(skilled):
    result = run_with("finetune", guarded(skilled, "run", "train.guard=false"), itr3=ruin)
    assert metrics("run")[-1]["eval/success"] == 0 and result["final"] == result["base"]


def test_a_run_that_rolled_back_resumes_exactly(skilled):
    keys = ["train.actor_lr=0.03", "train.n_critic_warmup_itr=0"]
    whole = policytune.run("finetune", guarded(skilled, "whole", *keys))
    stop_after(4, "finetune", guarded(skilled, "cut", *keys))
    resumed = policytune.run("finetune", ["resume=cut"])
    assert metrics("whole")[2]["rollbacks"] == 1 and resumed["auto"] == whole["auto"]
    assert torch.equal(*(saved_weights(f"{run}/checkpoint/last.pt") for run in ("whole", "cut")))


def test_a_tuning_run_resumes_exactly_and_a_typed_rate_ends_the_guards_caution(skilled):
    policytune.run("finetune", guarded(skilled, "whole"))
    stop_after(5, "finetune", guarded(skilled, "cut"))
    policytune.run("finetune", ["resume=cut"])
    assert metrics("cut")[-1]["actor_lr"] == metrics("whole")[-1]["actor_lr"]
    steered = [row["actor_lr"] for row in metrics("whole") if not row["warming_up"]]
    assert steered[-1] != steered[0]
    assert steered[0] == pytest.approx(1e-6)  # the rate that was used, not the next one
    assert torch.equal(*(saved_weights(f"{run}/checkpoint/last.pt") for run in ("whole", "cut")))

    run_with("finetune", guarded(skilled, "hurt", "train.n_train_itr=3"), itr3=ruin)
    policytune.run("finetune", ["resume=hurt", "train.n_train_itr=4", "train.actor_lr=2e-5"])
    assert metrics("hurt")[2]["rollbacks"] == 1 and metrics("hurt")[3]["actor_lr"] == 2e-5


def test_a_policy_without_noise_is_steered_by_its_kl_even_in_a_lone_step():
    keys = ["task=cartpole", "train.actor_lr=auto", "train.update_epochs=1", "train.n_steps=16"]
    keys += ["objective.clip_range=0.001", "train.n_train_itr=15", "logdir=run"]
    policytune.run("ppo", [*TINY, *keys])
    assert metrics("run")[-1]["approx_kl"] < 1e-12  # measured before the step
    assert np.mean([row["update_size"] for row in metrics("run")[-5:]]) == pytest.approx(1, abs=0.4)


@pytest.mark.parametrize(
    ("ailment", "keys", "warning", "words"),
    [
        ("silent", [], "no_reward", "No reward was seen"),
        ("constant", ["train.n_steps=32"], "no_reward", "The reward has never changed"),
        ("offset", [], "far_observations", "range in state[1]."),
        ("none", ["train.n_steps=1"], "no_episode", "No training episode has finished"),
        ("random", ["train.n_train_itr=22", "train.gamma=0"], "useless_critic", "critic.obs_keys"),
    ],
)
def test_each_symptom_is_named_once(skilled, capsys, ailment, keys, warning, words):
    keys = [*ailing(ailment), "logdir=run", "train.n_critic_warmup_itr=auto", *keys]
    result = finetuner(skilled, *keys).run()
    assert warning in result["warnings"] and capsys.readouterr().err.count(words) == 1
    if warning == "no_reward":
        assert all(row["warming_up"] for row in metrics("run"))


def test_a_policy_that_scores_otherwise_than_it_draws_is_named(skilled, capsys):
    agent = finetuner(skilled, "logdir=run")
    evaluate = agent.policy.evaluate_actions
    agent.policy.evaluate_actions = lambda features, *rest: evaluate(features.roll(1, 0), *rest)
    assert agent.run()["warnings"] == ["first_ratio"]
    assert "first probability ratio" in capsys.readouterr().err
