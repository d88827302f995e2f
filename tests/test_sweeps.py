"""Sweeps with each of Hydra's launchers and sweepers."""

import gc
import json
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
import torch
import yaml

import policytune
from policytune.script.sweep import plan
from policytune.script.sweep.job import score_of

from .entry_point import status_of
from .helpers import ROOT, SMALL, alive, cli, metrics, n_rows, start_cli, wait_until

TINY = ["--config-name=ppo", "task=cartpole", "logdir=sweep", "env.n_envs=2", "train.n_steps=16"]
SWEEP = [*TINY, "--multirun", *SMALL, "train.update_epochs=1", "train.n_train_itr=2"]
LONG = [*SWEEP, "train.n_train_itr=100000", "train.val_freq=100000", "train.save_model_freq=100000"]
JOBLIB = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
SEARCH = ["hydra/sweeper=optuna", "hydra.sweeper.sampler.seed=0", "hydra.sweeper.n_trials=5"]


class Troubled(policytune.TrainPPOAgent):
    """Seed 1 has a bug, and seed 2 is signalled."""

    def run_iteration(self):
        if self.cfg.seed == 1:
            raise ZeroDivisionError("a bug")
        if self.cfg.seed == 2 and self.itr == 0:
            signal.raise_signal(signal.SIGUSR1)
        return super().run_iteration()


TROUBLED = "_target_=tests.test_sweeps.Troubled"


def read(job, name):
    return yaml.safe_load(Path("sweep", str(job), name).read_text())


def finished():
    return sorted(int(path.parent.name) for path in Path("sweep").glob("*/result.json"))


def saved_itr(job):
    return torch.load(f"sweep/{job}/checkpoint/last.pt")["state"]["itr"]


@pytest.mark.slow
def test_failed_jobs_are_recorded_and_the_others_run(capsys):
    assert status_of(*SWEEP, TROUBLED, "seed=1,-1,0") == 1
    assert finished() == [2]
    assert "a bug" in read(0, "failure.json")["error"]
    assert "seed=-1" in read(1, "failure.json")["overrides"]
    out, err = capsys.readouterr()
    assert err.splitlines()[-1].startswith("error: 2 of 3 jobs failed. Job 0: ZeroDivisionError")
    table = [line.split() for line in out.splitlines()]
    score = f"{read(2, 'result.json')['final']['return']:.5g}"
    assert ["1", "failed", "seed=-1"] in table and ["2", score, "seed=0"] in table
    assert sorted(os.listdir("sweep")) == ["0", "1", "2", "multirun.yaml"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train.gama=0.9,0.99"], "Did you mean train.gamma"),
        (["sed=0,1"], "Did you mean seed"),
        (["logdir=choice(a,b)"], "one logdir"),
        (["resume=elsewhere"], "resume=auto"),
    ],
)
def test_a_mistake_in_every_job_leaves_nothing(arguments, message, capsys):
    assert status_of(*SWEEP, *arguments) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not os.listdir()


@pytest.mark.slow
def test_a_signal_ends_the_sweep_and_resume_auto_finishes_it(capsys):
    command = [*SWEEP, TROUBLED, "seed=0,2,3"]
    assert status_of(*command) == 128 + signal.SIGUSR1
    assert finished() == [0] and saved_itr(1) == 1 and not Path("sweep/2").exists()
    assert status_of(*command) == 2
    assert status_of(*SWEEP, TROUBLED, "seed=0,3,2", "resume=auto") == 2
    assert "Job 1 of sweep was started with {'seed': '2'}" in capsys.readouterr().err
    first = Path("sweep/0/result.json").stat().st_mtime_ns
    assert status_of(*command, "resume=auto") == 0
    assert finished() == [0, 1, 2] and Path("sweep/0/result.json").stat().st_mtime_ns == first
    assert [row["itr"] for row in metrics("sweep/1")] == [1, 2]
    assert status_of("resume=sweep") == 2
    assert "resume=auto" in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.slow
def test_a_sweep_of_a_job_that_does_not_train_continues_too(base):
    command = ["--config-name=eval", "-m", f"checkpoint={base}", "n_episodes=2", "logdir=sweep"]
    assert status_of(*command, "seed=0,-1") == 2
    first = Path("sweep/0/result.json").stat().st_mtime_ns
    assert status_of(*command, "seed=0,1,2", "resume=auto") == 0
    assert finished() == [0, 1, 2] and Path("sweep/0/result.json").stat().st_mtime_ns == first
    assert not Path("sweep/1/failure.json").exists()


@pytest.mark.slow
def test_a_sweep_keeps_no_agent_alive():
    def agents():
        return sum(type(thing) is Troubled for thing in gc.get_objects())

    gc.collect()
    before = agents()
    assert status_of(*SWEEP, TROUBLED, "seed=0,1") == 1
    assert agents() == before


@pytest.mark.slow
def test_a_search_maximises_the_score_and_outlives_a_bad_trial():
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    assert status_of(*SWEEP, *SEARCH, "seed=range(3,99)", "train.gamma=interval(0.5,1.3)") == 2
    scores = [read(job, "result.json")["final"]["return"] for job in finished()]
    assert 1 < len(scores) < 5 and min(scores) < max(scores)
    assert read(".", "optimization_results.yaml")["best_value"] == max(scores)


@pytest.mark.slow
def test_a_search_in_which_every_trial_fails_says_why(capsys):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    assert status_of(*SWEEP, *SEARCH, "train.gamma=interval(2,3)") == 2
    assert "5 of 5 jobs failed" in capsys.readouterr().err and not os.listdir()


def test_the_score_is_success_then_return_then_minus_the_loss():
    assert score_of({"final": {"success": 0.0, "return": 9.0}}) == 0
    assert score_of({"success": None, "return": 9.0}) == 9
    assert score_of({"final": None, "val_loss": 0.5}) == -0.5


@pytest.mark.parametrize(
    ("arguments", "n_parallel", "threads"),
    [
        (["hydra/launcher=joblib", "seed=0,1,2"], 3, "5"),
        (["hydra/launcher=joblib", "seed=range(40)"], 16, "1"),
        (["hydra/launcher=joblib", "seed=range(40)", "n_threads=4"], 4, "4"),
        ([*JOBLIB, "seed=0,1,2"], 2, "8"),
        (["hydra/launcher=submitit_local", "seed=0,1", "train.gamma=0,1"], None, "4"),
        (["hydra/launcher=submitit_slurm", "seed=0,1"], None, None),
    ],
)
def test_parallel_jobs_share_16_cores(arguments, n_parallel, threads, monkeypatch):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    seen, run = {}, plan.Sweep.run

    def start(task, overrides):
        seen.update(dict(item.split("=") for item in overrides), **os.environ)

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(plan, "usable_cores", lambda: 16)
    monkeypatch.setattr(plan.Sweep, "run", lambda sweep, _: run(sweep, start))
    assert status_of(*TINY, "--multirun", *arguments) == 0
    assert seen.get("hydra.launcher.n_jobs") == (n_parallel and str(n_parallel))
    assert seen.get("OMP_NUM_THREADS") == threads and "OMP_NUM_THREADS" not in os.environ


@pytest.mark.parametrize("status", [0, 1, 128 + signal.SIGTERM, 128 + signal.SIGUSR1])
def test_the_sbatch_example_requeues_only_after_the_time_warning(status, tmp_path):
    for name, end in {"srun": status, "scontrol": 0}.items():  # stand-ins for Slurm's
        (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@"\nexit {end}\n')
        (tmp_path / name).chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    command = ["bash", ROOT / "examples" / "requeue.sbatch", "seed=1"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    first, *rest = done.stdout.splitlines()
    assert first == "srun policytune seed=1 logdir=runs/slurm/7 resume=auto"
    assert rest == ["scontrol requeue 7"] * (status == 128 + signal.SIGUSR1)
    assert done.returncode == status


@pytest.mark.slow
def test_a_joblib_sweep_with_simulator_processes_and_wandb():
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    grid = ["seed=0,3", "train.gamma=0.9,0.99,2", "env.n_workers=1"]
    keys = [key for key in SWEEP if key not in ("wandb=null", "n_threads=1")]
    done = cli(*keys, *JOBLIB, *grid)
    assert done.returncode == 2 and "2 of 6 jobs failed" in done.stderr, done.stderr
    assert finished() == [0, 1, 3, 4]
    for config in (read(job, "config.yaml") for job in finished()):
        assert config["wandb"]["group"] == f"{Path.cwd().name}/sweep"
        assert config["n_threads"] == max(1, plan.usable_cores() // 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("send", "number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.kill, signal.SIGKILL)],
)
def test_a_stopped_joblib_sweep_saves_every_job_and_leaves_no_process(send, number):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    process = start_cli(*LONG, *JOBLIB, "seed=0,1,2")
    try:
        wait_until(lambda: n_rows("sweep/0") and n_rows("sweep/1"), process)
        family = psutil.Process(process.pid).children(recursive=True)
        send(process.pid, number)
        output = process.communicate(timeout=60)[0]
    finally:
        process.kill()
    wait_until(lambda: not alive(family), seconds=20)
    if number != signal.SIGKILL:
        assert process.returncode == 128 + number and "Traceback" not in output, output
        assert [saved_itr(job) for job in (0, 1)] == [n_rows(f"sweep/{job}") for job in (0, 1)]
    assert not Path("sweep/2/config.yaml").exists()


@pytest.mark.slow
def test_a_preempted_submitit_job_resumes_to_the_same_weights():
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    length = ["train.n_train_itr=250", "train.val_freq=250", "train.save_model_freq=250"]
    process = start_cli(*SWEEP, *length, "hydra/launcher=submitit_local")

    def signal_the_job(*numbers):
        rows = n_rows("sweep/0")
        wait_until(lambda: n_rows("sweep/0") > rows + 5, process)
        family = psutil.Process(process.pid).children(recursive=True)
        (job,) = [child for child in family if "submitit.core._submit" in child.cmdline()]
        for number in numbers:
            job.send_signal(number)
        return job

    try:
        first = signal_the_job(signal.SIGTERM)  # alone, it only makes the job save
        assert signal_the_job(signal.SIGTERM, signal.SIGUSR2) == first
        wait_until(lambda: not alive([first]), process)
        assert signal_the_job(signal.SIGUSR2) != first
        output = process.communicate(timeout=120)[0]
    finally:
        process.kill()
    assert process.returncode == 0, output
    assert [row["itr"] for row in metrics("sweep/0")] == list(range(1, 251))
    assert status_of(*(key for key in SWEEP if key != "--multirun"), *length, "logdir=whole") == 0
    stopped, whole = (torch.load(f"{run}/checkpoint/last.pt") for run in ("sweep/0", "whole"))
    torch.testing.assert_close(
        stopped["policy"]["weights"], whole["policy"]["weights"], atol=0, rtol=0
    )
    assert (
        json.loads(Path("whole/result.json").read_text())["final"]
        == read(0, "result.json")["final"]
    )
