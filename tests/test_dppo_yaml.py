"""YAML files in DPPO's style, run as they are."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

import policytune
from policytune.agent.policies.policy_file import read_policy
from policytune.agent.tools.dppo.dppo_file import DPPOFile
from policytune.model.network.mlp import build_mlp
from policytune.model.network.settings import CriticSettings
from policytune.script.dppo_run import job_config
from policytune.script.launch import run_composed
from policytune.util.schema import parse

from .entry_point import status_of
from .helpers import FIXTURES, metrics, weights

CASES = FIXTURES / "dppo"
QUICK = ["device=cpu", "wandb=null", "n_threads=1", "n_episodes=2", "train.val_episodes=2"]
CHUNKS = {"n_obs_steps": "${cond_steps}", "n_action_steps": "${act_steps}"}
RUN = {
    "defaults": ["_self_"],
    "hydra": {"run": {"dir": "${logdir}"}},
    "name": "${env_name}_k${horizon_steps}",
    "logdir": "${oc.env:DPPO_LOG_DIR}/${name}/${now:%Y}_${seed}",
    "seed": 7,
    "device": "cuda:3",
    "env_name": "hopper-expert-v2",
    "wandb": {"entity": "${oc.env:DPPO_WANDB_ENTITY}", "project": "p-${env_name}", "run": "r"},
}
TASK = {
    "name": "${env_name}",
    "n_envs": 2,
    "max_episode_steps": 40,
    "best_reward_threshold_for_success": 3,
    "wrappers": {
        "mujoco_locomotion_lowdim": {"normalization_path": "${normalization_path}"},
        "multi_step": {**CHUNKS, "max_episode_steps": "${env.max_episode_steps}"},
    },
}
PPO = {
    "n_train_itr": 2,
    "n_steps": "${eval:'round(${env.max_episode_steps} / ${act_steps})'}",
    "batch_size": 16,
    "update_epochs": 1,
    "actor_lr": 2e-4,
    "actor_lr_scheduler": {"first_cycle_steps": 4, "warmup_steps": 2, "min_lr": 1e-4},
    "vf_coef": 0.25,
    "render": {"freq": 1, "num": 0},
}


def finetuning(case):
    return {
        **yaml.safe_load((CASES / case / "config.yaml").read_text()),
        **RUN,
        "base_policy_path": str(CASES / case / "state_7.pt"),
        "normalization_path": str(CASES / case / "normalization.npz"),
        "env": TASK,
        "train": PPO,
    }


def without_ppo(case, agent, model, **model_keys):
    content = finetuning(case)
    network = {**content["model"]["actor"], "learn_fixed_std": False}
    if "Diffusion" in model:
        model_keys["denoising_steps"] = "${denoising_steps}"
        del network["learn_fixed_std"]
    model = {"_target_": f"model.{model}", "network": network, **model_keys}
    content.pop("ft_denoising_steps", None)
    del content["train"]
    return {**content, "_target_": f"agent.{agent}", "model": model}


def run(content, *overrides):
    Path("dppo").mkdir(exist_ok=True)
    Path("dppo/mine.yaml").write_text(yaml.safe_dump(content))
    return status_of("--config-dir=dppo", "--config-name=mine", *overrides)


def config_of(logdir):
    return yaml.safe_load(Path(logdir, "config.yaml").read_text())


@pytest.fixture(autouse=True)
def dppo_environment(monkeypatch):
    monkeypatch.setenv("DPPO_LOG_DIR", "logs")
    monkeypatch.delenv("DPPO_WANDB_ENTITY", raising=False)


def test_a_finetuning_yaml_keeps_its_settings_and_its_weights(capsys):
    keys = ["act_steps=4", "env.n_envs='${eval:${seed} - 4}'", "model.clip_ploss_coef=0.07"]
    assert run(finetuning("ddpm_mlp"), *QUICK, *keys) == 0
    assert "hopper-expert-v2 runs as Hopper-v5" in capsys.readouterr().out
    (logdir,) = Path("logs/hopper-expert-v2_k4").glob("2*_7")
    config, rows = config_of(logdir), metrics(logdir)
    assert (config["seed"], config["env"]["n_envs"], config["env"]["max_episode_steps"]) == (
        7,
        3,
        40,
    )
    assert config["train"].items() >= {"n_steps": 10, "decisions_per_chunk": None}.items()
    assert "auto" not in [*config["train"].values(), *config["policy"].values()]
    assert config["train"]["guard"] is False
    assert config["critic"]["activation"] == "mish" and not config["policy"]["shift_clamp"]
    assert [row["actor_lr"] for row in rows] == pytest.approx([1e-4, 1.5e-4])
    assert rows[0]["clip_range"] == pytest.approx(0.07)
    want = np.load(CASES / "ddpm_mlp" / "expected.npz")
    start = policytune.load_policy(config["base_policy_path"])
    np.testing.assert_allclose(
        start.plan(want["observations"], want["noise"]), want["actions"], atol=1e-4
    )
    assert not (logdir / ".hydra").exists() and not list(Path().rglob("*.log"))


@pytest.mark.parametrize(("residual", "widths"), [(False, [8, 6, 4]), (True, [8, 8, 8])])
def test_unequal_widths_mean_what_they_do_in_dppo(residual, widths):
    content = finetuning("ddim_mlp")
    del content["defaults"], content["hydra"]  # as Hydra would
    content["logdir"] = "run"
    content["model"]["critic"] |= {"mlp_dims": [8, 6, 4], "residual_style": residual}
    critic = job_config(DPPOFile(content, "mine.yaml", []))["critic"]
    mlp = build_mlp(3, 1, parse(CriticSettings, critic))
    assert [len(x) for name, x in mlp.named_parameters() if name.endswith("bias")] == [*widths, 1]


@pytest.mark.slow
def test_a_run_resumes_with_or_without_the_yaml_but_not_from_another_base(capsys):
    content, keys = finetuning("gaussian_mlp"), [*QUICK, "logdir=run", "resume=auto"]
    assert run(content, *keys, "train.n_train_itr=1") == 0
    assert run(content, *keys, "train.n_train_itr=2") == 0
    assert run(content, *QUICK, "resume=run", "train.n_train_itr=3") == 0
    assert status_of("resume=run", "train.n_train_itr=4") == 0
    assert [row["itr"] for row in metrics("run")] == [1, 2, 3, 4]
    state = torch.load(content["base_policy_path"])
    torch.save({**state, "itr": 8}, "state_8.pt")
    assert run(content, *keys, "base_policy_path=state_8.pt") == 2
    assert "cannot continue with base_policy_path" in capsys.readouterr().err
    (base,) = Path("run").glob("base_*.pt")
    learned = state["model"]["actor_ft.logvar"] / 2
    torch.testing.assert_close(read_policy(base).log_std.data, learned)
    assert config_of("run")["policy"]["noise_std"] is None
    assert run(content, *keys, "base_policy_path=gone.pt", "train.n_train_itr=5") == 0
    assert len(metrics("run")) == 5


@pytest.mark.parametrize(
    ("case", "agent", "model"),
    [
        ("ddpm_mlp", "TrainDiffusionAgent", "DiffusionModel"),
        ("gaussian_mlp", "TrainGaussianAgent", "GaussianModel"),
    ],
)
def test_pretraining_and_then_finetuning_from_our_checkpoint(case, agent, model):
    rng = np.random.default_rng(0)
    arrays = {"states": rng.uniform(-1, 1, (60, 11)), "actions": rng.uniform(-1, 1, (60, 3))}
    np.savez("train.npz", **arrays, traj_lengths=[20, 20, 20])
    shutil.copy(CASES / case / "normalization.npz", ".")
    schedule = {"first_cycle_steps": 3, "warmup_steps": 1, "min_lr": 1e-4}
    content = without_ppo(case, agent, model) | {
        "env": "${env_name}",
        "train_dataset": {"dataset_path": "train.npz", "max_n_episodes": 2},
        "train": {"n_epochs": 3, "learning_rate": 1e-3, "lr_scheduler": schedule},
        "ema": {"decay": 0.9},
    }
    assert run(content, *QUICK, "logdir=base") == 0
    assert [row["learning_rate"] for row in metrics("base")] == pytest.approx([1e-4, 1e-3, 5.5e-4])
    config = config_of("base")
    assert config["train"]["ema_decay"] ** 10 == pytest.approx(0.9)
    assert (config["dataset"]["held_out"], config["dataset"]["episodes"]) == (0, 2)
    keys = ["base_policy_path=base", "normalization_path=unused", "logdir=tuned"]
    assert run(finetuning(case), *QUICK, *keys) == 0
    assert metrics("tuned")[0]["first_ratio_error"] < 1e-3


def test_an_evaluation_yaml_says_which_steps_are_fine_tuned(capsys):
    content = without_ppo("ddpm_mlp", "EvalDiffusionAgent", "DiffusionEval", ft_denoising_steps=0)
    content |= {"n_steps": 20, "act_steps": 4, "render_num": 0}
    scores = []
    for steps in (0, 3):
        keys = ["device=cpu", f"model.ft_denoising_steps={steps}", f"logdir=k{steps}"]
        assert run(content, *keys) == 0
        assert ("leaves out the fine-tuned" in capsys.readouterr().err) == (steps == 0)
        scores.append(json.loads(Path(f"k{steps}/result.json").read_text()))
    assert scores[0]["episodes"] == 4 and scores[0]["return"] != scores[1]["return"]


@pytest.mark.slow
def test_a_yaml_with_no_base_starts_from_seeded_weights_and_sweeps():
    content = finetuning("gaussian_mlp") | {"base_policy_path": None}
    assert run(content, "--multirun", "seed=1,2", *QUICK, "train.n_train_itr=1") == 0
    (sweep,) = Path("logs").glob("*/*")
    starts = [weights(read_policy(config_of(sweep / n)["base_policy_path"])) for n in "01"]
    assert not torch.equal(*starts)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("_target_=agent.TrainSACAgent", "TrainSACAgent is not supported"),
        ("model.learn_eta=true", "model.learn_eta=True is not supported"),
        ("model.temperature=2", "model.temperature is not supported"),
        ("model.actor.horizon_steps=2", "model.actor.horizon_steps=2 is not supported"),
        ("model.critic.mlp_dims=[8,a]", "model.critic.mlp_dims=[8, 'a'] is not supported"),
        ("train.eta_lr=1", "Unknown key train.eta_lr"),
        ("sed=1", "Did you mean seed"),
        ("env.wrappers.noisy.scale=1", "env.wrappers.noisy is not supported"),
        ("env.wrappers.multi_step.n_action_steps=1", "n_action_steps=1 is not supported"),
        ("env_name=kitchen-mixed-v0", "kitchen has no adapter"),
        ("env_name=walker2d-medium-v2", "does not fit Walker2d-v5"),
        ("base_policy_path=nowhere.pt", "nowhere.pt does not exist"),
        ("model.actor.time_dim=8", "has shape"),
        ("train.target_success=1", "needs a task with success"),
        ("device=cuda:99", "device=cuda:99"),
        ("logdir=${oc.env:DPPO_NO_SUCH_DIR}", "needs $DPPO_NO_SUCH_DIR"),
        ("obs_dim=many", "obs_dim must be a whole number"),
    ],
)
def test_what_cannot_run_is_refused_by_name_and_leaves_nothing(override, message):
    content = OmegaConf.create(finetuning("ddpm_mlp"))
    del content["defaults"], content["hydra"]
    content.merge_with_dotlist([*QUICK, override])
    with pytest.raises(policytune.UserError, match=re.escape(message)):
        run_composed(content, "mine", [])
    assert not list(Path().iterdir())


def test_robomimic_keys_are_joined_in_their_order():
    meta = {"env_name": "Lift", "env_version": "1.4.1", "env_kwargs": {"robots": ["Panda"]}}
    Path("lift.json").write_text(json.dumps(meta))
    wrappers = {"robomimic_lowdim": {"low_dim_keys": ["object", "robot0_eef_pos"]}}
    content = finetuning("ddpm_mlp") | {"env_name": "lift", "robomimic_env_cfg_path": "lift.json"}
    content["env"] = {**TASK, "wrappers": wrappers}
    del content["defaults"], content["hydra"]
    env = job_config(DPPOFile(content, "mine.yaml"))["env"]
    assert env["obs_map"] == {"state": ["object", "robot0_eef_pos"]}
    assert env["kwargs"] == {"robots": ["Panda"], "env_name": "Lift", "env_version": "1.4.1"}


@given(st.integers(-99, 99), st.integers(1, 99))
def test_eval_is_arithmetic(a, b):
    formula = "${eval:'max(round(${a} / ${b}), -${b} // 2) + ${a} % ${b} * 2 ** 2'}"
    found = DPPOFile({"a": a, "b": b, "x": formula}, "f").get("x")
    assert found == max(round(a / b), -b // 2) + a % b * 4


@pytest.mark.parametrize(
    "text",
    [
        '${eval:\'open("written", "w")\'}',
        "${eval:'(1).real'}",
        "${eval:'[1] * 3'}",
        "${eval:'9 ** 9 ** 9'}",
        "${eval:'1 / 0'}",
        "${x}",
        "${oc.decode:'1'}",
        "${unclosed",
    ],
)
def test_eval_is_nothing_else(text):
    with pytest.raises(policytune.UserError, match="cannot work out x="):
        DPPOFile({"x": text}, "f").get("x")
    assert not list(Path().iterdir())
