import json

import pytest
import torch

import policytune
from policytune.agent.policies.policy_file import read_policy

from .helpers import CUT, OBSTACLE, finetuner, metrics, weights

MOVES = ["train.actor_lr=1e-3", "train.batch_size=64", "objective.clip_range=0.2"]


def run(base, *overrides):
    agent = finetuner(base, *overrides)
    agent.run()
    return agent, metrics(agent.cfg.logdir)


@pytest.mark.draws_curve
def test_a_run_leaves_what_the_interface_names(base, tmp_path):
    agent, rows = run(base, "logdir=run", "train.n_steps=30")
    for name in ("checkpoint/best.pt", "checkpoint/last.pt", "config.yaml", "curve.png"):
        assert (tmp_path / "run" / name).is_file()
    names = (
        "itr env_steps train_seconds train/return eval/return eval/success policy_loss value_loss "
        "entropy approx_kl clip_fraction epochs_run explained_variance"
    )
    assert all(rows[-1][name] is not None for name in names.split())
    assert [row["itr"] for row in rows] == [1, 2]
    result = json.loads((tmp_path / "run" / "result.json").read_text())
    assert result.keys() >= {"base", "final", "env_steps", "train_seconds"}
    # `final` is best.pt on the reported episodes, which are not those that chose it.
    again = policytune.run("eval", ["checkpoint=run", "n_episodes=4", "device=cpu", "n_threads=1"])
    assert again == result["final"]
    assert agent.actor_optimizer is not agent.critic_optimizer


def test_the_actor_stands_still_during_warm_up(base):
    schedule = ["train.actor_lr_scheduler.warmup_steps=4", "train.actor_lr_scheduler.min_lr=1e-6"]
    agent = finetuner(base, "train.n_critic_warmup_itr=2", *schedule)
    actor, critic = weights(agent.policy), weights(agent.critic)
    agent.run()
    assert torch.equal(weights(agent.policy), actor)
    assert all(parameter.grad is None for parameter in agent.policy.parameters())
    assert agent.actor_optimizer.param_groups[0]["lr"] == 1e-6
    assert not torch.equal(weights(agent.critic), critic)

    agent, _ = run(base, "train.n_critic_warmup_itr=1", *schedule)
    assert not torch.equal(weights(agent.policy), actor)
    assert torch.equal(weights(agent.policy.network), weights(read_policy(base).network))


@pytest.mark.parametrize("check", ["minibatch", "epoch"])
def test_target_kl_stops_the_update(base, check):
    common = [*MOVES, f"train.target_kl_check={check}", "train.update_epochs=4", CUT]
    assert run(base, *common, "train.target_kl=1e-9")[1][0]["epochs_run"] == 1
    assert run(base, *common, "train.target_kl=null")[1][0]["epochs_run"] == 4


def drift(agent, base):
    obs = {"state": torch.rand(200, 1, 2, generator=torch.Generator().manual_seed(0)) - 0.5}
    noise = agent.policy.draw_noise(200, torch.Generator().manual_seed(0))
    with torch.no_grad():
        return (agent.policy.act(obs, noise) - read_policy(base).act(obs, noise)).abs().mean()


def test_the_bc_loss_holds_the_policy_nearer_the_base(base):
    common = [*MOVES, "train.n_train_itr=8", "env.n_envs=16"]
    free, _ = run(base, *common)
    held, rows = run(base, *common, "train.use_bc_loss=true", "train.bc_loss_coeff=10")
    assert drift(held, base) < 0.6 * drift(free, base)
    assert "bc_loss" in rows[0]


def test_the_kl_penalty_holds_the_policy_and_adapts(base):
    _, free = run(base, *MOVES)
    _, held = run(base, *MOVES, "objective=kl", "objective.kl_coef=100", "objective.kl_target=1")
    assert held[1]["approx_kl"] < 0.5 * free[1]["approx_kl"]
    assert [row["kl_coef"] for row in held] == pytest.approx([100, 100 / 1.5])


def test_one_seed_gives_one_run_however_it_is_evaluated_or_stepped(base):
    first, rows = run(base, "train.n_train_itr=3")
    torch.rand(3)  # global random state must not matter
    second, again = run(base, "train.n_train_itr=3", "train.val_freq=1", "env.n_workers=2")
    assert torch.equal(weights(first.policy), weights(second.policy))
    assert [row["policy_loss"] for row in rows] == [row["policy_loss"] for row in again]
    other, _ = run(base, "train.n_train_itr=3", "seed=1")
    assert not torch.equal(weights(first.policy), weights(other.policy))


def test_the_score_does_not_depend_on_n_envs(base):
    keys = [f"checkpoint={base}", "n_episodes=50", "n_threads=1"]
    scores = [policytune.run("eval", [*keys, f"env.n_envs={n}"]) for n in (1, 7)]
    assert scores[0] == scores[1]
    assert scores[0]["episodes"] == 50
    assert scores[0] != policytune.run("eval", [*keys, "seed=1"])


@pytest.mark.parametrize(
    "limit",
    [
        "train.max_env_steps=1",
        "train.max_seconds=1e-6",
        "train.target_return=-1000",
        "train.target_success=0",
    ],
)
def test_each_limit_ends_the_run(base, limit):
    _, rows = run(base, "train.n_train_itr=5", "train.val_freq=1", CUT, limit)
    assert len(rows) == 1


def test_schedules_follow_the_budget(base):
    linear = ["train.actor_lr_scheduler.linear=true", "train.actor_lr=1e-3"]
    clip = ["objective.clip_range=0.2", "objective.final_clip_factor=0"]
    _, rows = run(base, "train.n_train_itr=4", *linear, *clip, "policy.final_noise_std=0.02")
    assert [row["actor_lr"] for row in rows] == pytest.approx([1e-3, 7.5e-4, 5e-4, 2.5e-4])
    assert [row["clip_range"] for row in rows] == pytest.approx([0.2, 0.15, 0.1, 0.05])
    assert max(row["first_ratio_error"] for row in rows) < 1e-3


def test_resetting_the_actor_optimizer_carries_its_state(base):
    class Resetting(policytune.TrainPPOAgent):
        def run_iteration(self):
            old = self.actor_optimizer
            layer = self.policy.tail.mlp.last
            layer.weight = torch.nn.Parameter(layer.weight.detach().clone())
            self.reset_actor_optimizer()
            assert self.actor_optimizer is not old
            return super().run_iteration()

    keys = ["train.n_train_itr=3", "train.actor_lr_scheduler.min_lr=0"]
    keys.append("train.actor_lr_scheduler.first_cycle_steps=4")
    plain, _ = run(base, *keys)
    resetting = Resetting(finetuner(base, *keys).asked)
    resetting.run()
    assert torch.equal(weights(resetting.policy), weights(plain.policy))
    assert not torch.equal(weights(plain.policy), weights(finetuner(base, *keys).policy))


def test_a_zero_that_turns_something_off_is_pointed_out(base, capsys):
    finetuner(base, "train.vf_coef=0", "train.use_bc_loss=true", "train.bc_loss_coeff=0")
    finetuner(base, "objective.kl_target=0.5")
    warnings = capsys.readouterr().err
    assert "objective.kl_target does nothing unless objective.kl_penalty" in warnings
    assert "train.vf_coef=0" in warnings and "train.bc_loss_coeff=0" in warnings


def test_a_cycle_needs_no_min_lr(base):
    cycle = [
        f"train.critic_lr_scheduler.{key}" for key in ("first_cycle_steps=4", "warmup_steps=2")
    ]
    _, rows = run(base, "train.n_train_itr=5", "train.critic_lr=1e-3", *cycle)
    assert [row["critic_lr"] for row in rows] == pytest.approx([0, 5e-4, 1e-3, 5e-4, 0])
    assert len({row["actor_lr"] for row in rows}) == 1


def test_a_policy_pretrained_without_a_task_learns_its_bounds(demos):
    keys = [f"dataset.path={demos}", "policy=gaussian", "train.n_epochs=1", "logdir=base"]
    policytune.run("pretrain", [*keys, "wandb=null", "network.width=32"])
    run("base", *OBSTACLE, "logdir=tuned")
    far_away = [[[1000.0, -1000.0]]]
    assert abs(policytune.load_policy("base").plan(far_away)).max() > 1
    assert abs(policytune.load_policy("tuned").plan(far_away)).max() == 1
