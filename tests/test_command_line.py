"""Jobs as a person runs them, and the mistakes a person makes."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import policytune
from policytune.agent.jobs.table import JOBS
from policytune.agent.run.overrides import task_overrides
from policytune.util.atomic import atomic_write

from .entry_point import status_of
from .helpers import FIXTURES, ROOT, SHORT, cli, metrics

TINY_QUICKSTART = [*SHORT[1:], "pretrain.n_epochs=1", "pretrain.val_episodes=2", "network.width=16"]

MISTAKES = [
    ("finetune", "base_policy_path={base} train.actor_lrr=1", "Did you mean train.actor_lr"),
    ("finetune", "base_policy_path={base} sed=1", "Did you mean seed"),
    ("finetune", "base_policy_path={base} train.n_steps=many", "train.n_steps must be a whole"),
    ("finetune", "base_policy_path={base} train.gamma=2", "train.gamma must be at most 1"),
    ("finetune", "base_policy_path={base} train.actor_lr=nan", "train.actor_lr must be a number"),
    ("finetune", "base_policy_path={base} train=3", "train is a group of keys"),
    ("finetune", "base_policy_path={base} policy.act_steps=5", "policy.act_steps=5 is above"),
    ("finetune", "base_policy_path={base} policy.horizon_steps=8", "was trained with 4"),
    ("finetune", "base_policy_path={base} policy=flow", "was trained with diffusion"),
    ("finetune", "base_policy_path={base} task=hopper", r"shape \[2\], the task's \[11\]"),
    ("finetune", "base_policy_path={base} logdir={base}", "holds the policy that this job reads"),
    ("ppo", "task=cartpole logdir={base}", "already holds a run"),
    ("quickstart", "finetune", "put it first: policytune finetune"),
    (
        "finetune",
        "base_policy_path={base} train.ent_coef=0.1",
        "train.ent_coef=0.1 would do nothing",
    ),
    ("finetune", "base_policy_path={base} critic.obs_keys=[pose]", "critic.obs_keys names 'pose'"),
    ("finetune", "base_policy_path={base} device=cuda:99", "device=cuda:99"),
    ("finetune", "base_policy_path={demos}", "is not a checkpoint"),
    ("finetune", "base_policy_path={dppo}", "import_dppo"),
    ("finetune", "base_policy_path=nowhere", "nowhere does not exist"),
    ("finetune", "", "needs base_policy_path"),
    ("pretrain", "dataset.path={demos} task=hopper", "does not fit Hopper-v5"),
    ("pretrain", "dataset.path={demos} policy=categorical", "cannot take continuous"),
    ("pretrain", "dataset.path={demos} policy=gaussian network=unet", "network=unet denoises"),
    ("pretrain", "dataset.path={demos} policy=flow policy.ddim_steps=2", "for policy=flow"),
    ("pretrain", "dataset.path={demos} task=hoper", "Did you mean hopper"),
    ("pretrain", "dataset.path={demos} logdir={demos}/run", "not a writable folder"),
    ("pretrain", "dataset.path=a(b", r"dataset.path=a\(b does not exist"),
    ("pretrain", "dataset.path={demos} seed=a(b", "Cannot read the argument"),
    ("ppo", "", "ppo needs a task"),
    ("ppo", "task=gym", "env.name=ID"),
    ("ppo", "task=gym env.name=Hoper-v5", "Cannot find env.name=Hoper-v5"),
    ("ppo", "task=gym env.name=tests.toy_envs:Typist-v0", r"action space Text\("),
    ("ppo", "task=cartpole env.kwargs.wind=3", "env.kwargs={'wind': 3}"),
    ("ppo", "task=cartpole env.wrappers=[os.getcwd]", "must be a subclass of Wrapper"),
    ("ppo", "task=cartpole train.target_success=1", "needs a task with success"),
    ("ppo", "task=hopper policy=gmm objective=kl", "policy=gmm lacks"),
    ("quickstart", "critic.obs_keys=[pose]", "critic.obs_keys names 'pose'"),
    ("quickstart", "train.target_success=1", "needs a task with success"),
    ("quickstart", "env.success_key=won", "env.success_key=won .*x_position"),
    ("quickstart", "task=null", "There is no task=null"),
    ("ppo", "task=hopper policy=diffusion", "needs pretraining"),
    ("ppo", "task=hopper env.kwargs.xml_file=./missing.xml", "Cannot make Hopper-v5"),
    ("finetune", "experiment=cartpole_classic", "`policytune ppo`"),
    ("finetune", "base_policy_path={base} policy.nois_std=1", "Did you mean policy.noise_std"),
    ("finetuen", "", "Did you mean finetune"),
]


@pytest.mark.parametrize(("job", "line", "message"), MISTAKES)
def test_a_mistake_is_named_before_anything_is_written(job, line, message, base, demos, tmp_path):
    dppo = FIXTURES / "dppo" / "ddpm_mlp" / "state_7.pt"
    with pytest.raises(policytune.UserError, match=message):
        policytune.run(job, line.format(base=base, demos=demos, dppo=dppo).split())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "arguments", [["train.gama=1"], ["tsk=door"], ["--config-name=nope"], ["seed=0,1"], ["a b"]]
)
def test_a_mistake_is_one_line_and_status_2(arguments):
    done = cli(*arguments)
    assert done.returncode == 2
    assert done.stderr.startswith("error: ") and done.stderr.count("\n") == 1


@pytest.mark.parametrize("job", JOBS)
def test_help_and_cfg(job, capsys):
    assert status_of(job, "--help") == 0
    assert f"Example: policytune {job} " in capsys.readouterr().out
    for form in (job, f"--config-name={job}"):
        assert status_of(form, "--cfg", "job") == 0
        assert yaml.safe_load(capsys.readouterr().out)["job"] == job


@pytest.mark.parametrize("argument", ["--help", "train.gama=1", "policy.ddim_steps=99"])
def test_help_and_config_errors_import_nothing_heavy(argument):
    command = [sys.executable, "-X", "importtime", ROOT / "script" / "run.py", argument]
    log = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "hydra" in imported and not imported & {"torch", "gymnasium", "wandb"}


def wandb_history(logdir):
    (run,) = Path(logdir).glob("wandb/offline-run-*")
    command = [sys.executable, "-m", "wandb", "leet", "history", run, "--keys", "*"]
    return json.loads(subprocess.check_output(command))["rows"]


@pytest.mark.slow
def test_a_sweep_leaves_a_folder_and_a_wandb_run_per_job():
    done = cli(
        "--multirun", "seed=0,1", "train.actor_lr=1e-4,3e-4", "logdir=sweep", *TINY_QUICKSTART
    )
    assert done.returncode == 0, done.stderr
    settings = set()
    for logdir in (Path("sweep", str(number)) for number in range(4)):
        config = yaml.safe_load((logdir / "config.yaml").read_text())
        settings.add((config["seed"], config["train"]["actor_lr"]))
        assert config["versions"]["torch"] == torch.__version__
        for logged, row in zip(wandb_history(logdir), metrics(logdir), strict=True):
            assert logged.items() >= {k: v for k, v in row.items() if v is not None}.items()
    assert settings == {(0, 1e-4), (0, 3e-4), (1, 1e-4), (1, 3e-4)}


def test_a_users_subclass_runs_from_the_command_line(base, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import policytune\n"
        "class Mine(policytune.TrainPPOAgent):\n"
        "    def run_iteration(self):\n"
        "        return {**super().run_iteration(), 'mine': 7}\n"
    )
    keys = [f"base_policy_path={base}", "_target_=mine.Mine", "logdir='my run'", *SHORT]
    done = cli("--config-name=finetune", *keys)
    assert done.returncode == 0, done.stderr
    assert metrics("my run")[0]["mine"] == 7
    assert "final: return" in done.stdout and "eval 'checkpoint=my run'" in done.stdout


def test_the_task_is_inherited_and_can_be_changed_or_cleared(base):
    def env(*overrides):
        return policytune.load_config("eval", [f"checkpoint={base}", *overrides]).env

    assert env().success_key == "success" and env("env.success_key=null").success_key is None
    assert env("task=cartpole").success_key is None
    changed = env("env.kwargs.label='a b'", "env.wrappers=[{_target_:a.B,n:[1]}]")
    assert changed.name == env().name
    assert (
        policytune.load_config("eval", [f"checkpoint={base}", *task_overrides(changed)]).env
        == changed
    )


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "last.pt").write_text("old")
    with pytest.raises(OSError, match="full"), atomic_write(tmp_path / "last.pt") as file:
        file.write(b"half")
        raise OSError("full")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_damaged_and_future_checkpoints_are_refused(base, tmp_path):
    good = base / "checkpoint" / "best.pt"
    content = torch.load(good, weights_only=True)
    torch.save({**content, "format_version": 99}, "future.pt")
    content["policy"]["weights"].popitem()
    torch.save(content, "partial.pt")
    (tmp_path / "cut.pt").write_bytes(good.read_bytes()[:2000])
    for name, message in {"future": "version 99", "partial": "damaged", "cut": "damaged"}.items():
        with pytest.raises(policytune.UserError, match=message):
            policytune.load_policy(f"{name}.pt")


def test_act_keeps_the_chunk_and_checks_its_input(base):
    acting, planning = policytune.load_policy(base), policytune.load_policy(base)
    for _ in range(2):
        steps = [acting.act([0.1 * step, -0.8]) for step in range(4)]
        np.testing.assert_array_equal(steps, planning.plan([[[0, -0.8]]])[0])
    with pytest.raises(policytune.UserError, match=r"shape \[2\], but has \[3\]"):
        acting.act([0, 0, 0])


@pytest.mark.parametrize("recipe", sorted(p.stem for p in ROOT.glob("cfg/experiment/*")))
def test_a_recipe_tunes_nothing_itself(recipe, base):
    job, keys = {
        "cartpole_classic": ("ppo", []),
        "dppo_hopper": ("finetune", [f"base_policy_path={base}", "policy.ft_denoising_steps=3"]),
    }.get(recipe, ("quickstart", ["dataset.path=."]))
    cfg = policytune.load_config(job, [f"experiment={recipe}", *keys])
    assert "auto" not in [*vars(cfg.train).values(), *vars(cfg.policy).values()]
    assert not cfg.train.guard
