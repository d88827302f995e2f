"""What pretrain chooses from the data and from rollouts."""

import numpy as np
import pytest
import yaml

import policytune
from policytune.agent.dataset.cleaning.kept import Kept
from policytune.agent.dataset.episodes import Episodes
from policytune.agent.eval.outcomes import Outcomes
from policytune.agent.policies.policy_file import read_policy
from policytune.agent.pretrain import pretrain_agent
from policytune.agent.pretrain.choices import choose
from policytune.agent.pretrain.replanning import choose_act_steps
from policytune.agent.pretrain.survey import Survey, survey
from policytune.model.spaces import Spaces
from policytune.util.errors import UserError

from .helpers import OBSTACLE

RNG = np.random.default_rng(0)
STATE = RNG.normal(size=(600, 4)).cumsum(0).astype("f")
BRIEF = ["wandb=null", "n_threads=1", "n_episodes=1", "env.n_workers=0"]


def surveyed(actions, **obs):
    episodes = Episodes(obs or {"state": STATE}, np.float32(actions), np.full(6, 100))
    return survey(episodes, Kept.everything(episodes.lengths), episodes.spaces(False))


def chosen(found, *keys, action_dim=2, images=()):
    cfg = policytune.load_config("pretrain", ["dataset.path=.", *keys])
    choices = choose(cfg, found, Spaces({"state": [4]}, [action_dim], list(images)))[1]
    return {name: value for choice in choices for name, value in choice.values.items()}


def test_position_targets_are_found_with_their_positions():
    moves = 0.3 * RNG.normal(size=(600, 4))
    actions = np.stack([*(STATE + moves).T[[1, 2, 0]], moves[:, 3]], 1)
    assert surveyed(actions).targets == ["action[0:2] - state[1:3]", "action[2:3] - state[0:1]"]
    assert surveyed(moves).targets == []
    assert surveyed(STATE > 0, state=np.float32(STATE > 0)).targets == []
    assert surveyed(STATE, last_action=STATE).targets == []
    assert surveyed(np.hstack([STATE[:, :1], moves[:, :2]])).targets == []  # one of three


def test_the_unexplained_share_is_that_of_the_added_noise():
    state = RNG.normal(size=(600, 1)).astype("f")
    assert surveyed(np.tanh(-state), state=state).unexplained < 0.01
    noisy = surveyed(-state + RNG.normal(size=(600, 1)), state=state)
    assert noisy.unexplained == pytest.approx(0.5, abs=0.06)


def test_roughness_ignores_the_jump_between_episodes():
    assert surveyed(np.arange(6).repeat(100)[:, None]).roughness == 0
    assert surveyed(np.tile([[1], [-1]], (300, 1))).roughness == 2


def test_each_kind_of_data_gets_its_settings():
    regular = chosen(Survey(2560, [], 0.01, 0.1))
    assert regular == {
        "policy.predict": "x0",
        "policy.denoising_steps": 5,
        "network.width": 256,
        "network.depth": 3,
        "train.learning_rate": 2e-3,
        "train.n_batches": 3000,
    }
    assert chosen(Survey(2560, [], 0.01, 1.9)) == regular | {"policy.horizon_steps": 1}
    targets = ["action[0:2] - state[0:2]"]
    assert chosen(Survey(25_600, targets, 0.6, 0.0)) == regular | {
        "dataset.relative_actions": targets,
        "policy.horizon_steps": 8,
        "policy.cond_steps": 2,
        "policy.predict": "noise",
        "policy.denoising_steps": 20,
        "network.depth": 5,
        "train.n_batches": 40_000,
    }
    wide = chosen(Survey(256, [], 0.6, 0.0), action_dim=40)
    assert (wide["policy.predict"], wide["network.width"], wide["train.n_batches"]) == (
        "x0",
        512,
        2000,
    )
    seen = chosen(Survey(25_600, [], None, 0.0), images=["camera"])
    assert (seen["train.batch_size"], seen["train.n_batches"]) == (64, 8000)


@pytest.mark.parametrize(
    ("key", "left_alone"),
    [
        ("network.width=512", {"network.width", "train.learning_rate"}),
        ("policy.ddim_steps=10", {"policy.denoising_steps"}),
        ("policy.predict=noise", {"policy.predict", "policy.denoising_steps"}),
        ("train.n_epochs=3", {"train.n_batches"}),
        ("train.learning_rate=1e-3", {"train.learning_rate"}),
    ],
)
def test_what_is_given_stays(key, left_alone):
    found = Survey(2560, [], 0.01, 0.1)
    assert chosen(found).keys() - chosen(found, key).keys() == left_alone


@pytest.mark.parametrize("job", ["pretrain", "quickstart"])
@pytest.mark.parametrize(("steps", "horizon"), [(3, 4), (6, 8), (12, 12)])
def test_a_chunk_holds_the_actions_that_are_to_be_executed(job, steps, horizon):
    keys = ["task=hopper", "dataset.path=.", f"policy.act_steps={steps}"]
    assert policytune.load_config(job, keys).policy.horizon_steps == horizon
    with pytest.raises(UserError, match="is above"):
        policytune.load_config(job, [*keys, "policy.horizon_steps=2"])


@pytest.mark.parametrize(
    ("means", "steps"), [({8: 100, 4: 104}, 8), ({8: 100, 4: 110, 2: 170, 1: 175}, 2)]
)
def test_chunks_are_cut_only_for_a_gain_that_pays(means, steps):
    def play_with(n):
        flags = np.zeros(16, bool)
        returns = means[n] + np.random.default_rng(n).normal(size=16)
        return Outcomes(flags, returns, flags, flags, None, flags, flags).results()

    assert choose_act_steps(8, play_with)[0] == steps


def test_a_run_keeps_its_choices_and_acts_in_the_datas_units(monkeypatch):
    np.savez("demos.npz", states=STATE, actions=STATE[:, 1:3] + 0.25, traj_lengths=[100] * 6)
    keys = ["dataset.path=demos.npz", *BRIEF, "logdir=run", "resume=auto", "network.width=8"]
    keys.append("policy.horizon_steps=1")  # so that every move is the same
    first = policytune.run("pretrain", [*keys, "train.n_epochs=1"])["auto"]
    assert first["dataset.relative_actions"] == ["action[0:2] - state[1:3]"]
    action = policytune.load_policy("run").act(np.float32([0, 7, -3, 0]))
    assert action == pytest.approx([7.25, -2.75], abs=1e-3)
    monkeypatch.setattr(pretrain_agent, "choose", None)  # as if the rules had changed
    assert policytune.run("pretrain", [*keys, "train.n_epochs=2"])["auto"] == first


def test_the_quickstart_fine_tunes_what_pretraining_chose(monkeypatch, demos):
    monkeypatch.setattr(pretrain_agent, "choose_act_steps", lambda *_: (2, ""))
    keys = [*OBSTACLE, *BRIEF, f"dataset.path={demos}", "pretrain.n_epochs=1", "env.n_envs=2"]
    keys += ["pretrain.val_episodes=1", "train.val_episodes=1", "train.n_steps=4", "resume=auto"]
    for iterations in (1, 2):
        policytune.run("quickstart", [*keys, f"train.n_train_itr={iterations}", "logdir=run"])
    with open("run/config.yaml") as file:
        config = yaml.safe_load(file)
    assert (config["network"]["width"], config["policy"]["act_steps"]) == (256, 2)
    assert [change.keys() for change in config["changes"]] == [{"after_itr", "train.n_train_itr"}]
    assert read_policy("run/checkpoint/last.pt").act_steps == 2
