import json
import os
import random
import shutil
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import wandb
import yaml

import policytune
from policytune import UserError
from policytune.agent.pretrain.pretrain_agent import PretrainAgent
from policytune.agent.run.continuation import load_last
from policytune.agent.run.folder import RunFolder
from policytune.util import tracker
from policytune.util.errors import RunError, Stopped

from .faulty_envs import faulty
from .helpers import (
    CUT,
    FIXTURES,
    OBSTACLE,
    SMALL,
    metrics,
    n_rows,
    run_with,
    saved_weights,
    start_cli,
    stop_after,
    wait_until,
)

SIX = [*SMALL, "env.n_envs=4", "train.n_steps=16", "train.n_train_itr=6", "train.val_freq=2"]
CARTPOLE = [*SIX, "task=cartpole", "train.update_epochs=2"]
# Everything that has state of its own.
STATEFUL = [
    "objective=clip_kl",
    "objective.final_clip_factor=0.5",
    "train.actor_lr_scheduler.first_cycle_steps=4",
    "train.critic_lr_scheduler.linear=true",
    "train.return_window=5",
]


def without_times(logdir):
    return [
        {name: value for name, value in row.items() if "time" not in name and "seconds" not in name}
        for row in metrics(logdir)
    ]


def assert_same_run(first, second):
    for name in ("last.pt", "best.pt"):
        pair = (saved_weights(Path(logdir, "checkpoint", name)) for logdir in (first, second))
        assert torch.equal(*pair)
    assert without_times(first) == without_times(second)
    assert not metrics(first)[-1].get("warming_up"), "an actor that never moves resumes trivially"


@pytest.fixture(scope="module")
def hopper(tmp_path_factory):
    logdir = tmp_path_factory.mktemp("hopper")
    keys = ["dataset.path=${shipped:hopper.npz}", "network.width=32", "train.n_epochs=1"]
    policytune.run("pretrain", ["task=hopper", *SMALL, *keys, f"logdir={logdir}"])
    return logdir


@pytest.mark.parametrize("task", ["cartpole", "hopper"])
def test_a_resumed_run_is_the_same_run(task, request, capsys):
    job, keys = "ppo", [*CARTPOLE, *STATEFUL]
    if task == "hopper":
        shutil.copytree(request.getfixturevalue("hopper"), "base")
        own = ["base_policy_path=base", "train.use_bc_loss=true", "policy.final_noise_std=0.05"]
        own += ["train.n_critic_warmup_itr=2"]  # one stop falls within it, and one after it
        job, keys = "finetune", [*SIX, *STATEFUL, *own, "critic.width=32", "train.update_epochs=1"]
    whole = policytune.run(job, [*keys, "logdir=whole"])
    stop_after(1, job, [*keys, "logdir=parts"])
    stop_after(3, job, [*keys, "logdir=parts", "resume=auto"])
    shutil.rmtree("base", ignore_errors=True)
    Path("parts").rename("moved")
    parts = policytune.run(job, ["resume=moved"])
    assert_same_run("whole", "moved")
    assert (parts["base"], parts["final"]) == (whole["base"], whole["final"])
    said = "".join(capsys.readouterr())
    assert "Resuming after iteration 3" in said and "Changed" not in said and "restart" not in said


def test_pretraining_resumes(demos):
    keys = [*OBSTACLE, *SMALL, f"dataset.path={demos}", "network.width=16", "train.n_epochs=3"]
    policytune.run("pretrain", [*keys, "logdir=whole"])
    stop_after(1, "pretrain", [*keys, "logdir=parts"])
    policytune.run("pretrain", ["resume=parts"])
    assert_same_run("whole", "parts")


def test_the_quickstart_resumes_in_either_stage(demos, monkeypatch):
    keys = [*OBSTACLE, *SMALL, f"dataset.path={demos}", "network.width=16", "pretrain.n_epochs=2"]
    keys += ["train.n_train_itr=2", "train.n_steps=4", "env.n_envs=2", "critic.width=16"]
    keys += ["train.n_critic_warmup_itr=0", CUT]
    policytune.run("quickstart", [*keys, "logdir=whole"])
    for stage, overrides in [
        (PretrainAgent, [*keys, "logdir=parts"]),
        (policytune.TrainPPOAgent, ["resume=parts"]),
    ]:
        with monkeypatch.context() as patch, pytest.raises(Stopped, match=r"resume=parts$"):
            patch.setattr(stage, "progress", stopping(stage.progress))
            policytune.run("quickstart", overrides)
    policytune.run("quickstart", [*keys, "logdir=parts", "resume=auto"])
    assert_same_run("whole", "parts")


def stopping(method):
    return lambda agent: signal.raise_signal(signal.SIGTERM) or method(agent)


def test_episodes_restart_where_the_simulator_cannot_repeat_them(capsys):
    stop_after(2, "ppo", [*SIX, *faulty("unseeded"), "logdir=run"])
    policytune.run("ppo", ["resume=run"])
    assert "4 of 4 episodes restart" in capsys.readouterr().err
    assert [row["itr"] for row in metrics("run")] == [1, 2, 3, 4, 5, 6]


def test_rows_after_the_checkpoint_are_written_once():
    def fail(_):
        raise ZeroDivisionError("oops")

    policytune.run("ppo", [*CARTPOLE, "logdir=whole"])
    with pytest.raises(ZeroDivisionError):
        run_with("ppo", [*CARTPOLE, "logdir=run", "train.save_model_freq=3"], itr6=fail)
    assert "oops" in json.loads(Path("run/failure.json").read_text())["error"]
    with Path("run/metrics.jsonl").open("a") as file:
        file.write('{"itr": 6, "env_st')
    policytune.run("ppo", ["resume=run"])
    assert_same_run("whole", "run")
    assert not Path("run/failure.json").exists()


def test_a_finished_run_stays_as_it_is_until_it_is_extended(capsys):
    first = policytune.run("ppo", [*CARTPOLE, "logdir=run", "resume=auto"])
    assert policytune.run("ppo", ["resume=run"]) == first and n_rows("run") == 6
    with pytest.raises(UserError, match=r"finished, so train.actor_lr=1e-05 .* would do nothing"):
        policytune.run("ppo", ["resume=run", "train.actor_lr=1e-5"])
    policytune.run("ppo", ["resume=run", "train.n_train_itr=8", "train.actor_lr=1e-5"])
    said = capsys.readouterr().out
    assert "Changed: train.n_train_itr=8 (was 6), train.actor_lr=1e-05 (was 0.0003)" in said
    assert [row["actor_lr"] for row in metrics("run")] == [3e-4] * 6 + [1e-5] * 2
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    assert config["train"]["n_train_itr"] == 8 and config["changes"][0]["after_itr"] == 6


def test_a_signal_in_the_last_iteration_is_heeded_once_the_result_is_written():
    stop_after(6, "ppo", [*CARTPOLE, "logdir=run"])
    assert Path("run/result.json").exists()


def test_a_target_that_the_base_met_does_not_end_a_resumed_run():
    stop_after(1, "ppo", [*CARTPOLE, "logdir=run", "train.target_return=1"])
    policytune.run("ppo", ["resume=run"])
    assert n_rows("run") == 2


def test_rlhf_does_not_write_over_a_model_folder():
    Path("mine/model").mkdir(parents=True)
    with pytest.raises(UserError, match="it has model"):
        policytune.load_config("rlhf", ["logdir=mine"])


def test_a_time_limit_counts_every_part_of_the_run():
    stop_after(2, "ppo", [*CARTPOLE, "logdir=run"])
    spent = metrics("run")[-1]["train_seconds"]
    policytune.run("ppo", ["resume=run", f"train.max_seconds={spent}"])
    assert n_rows("run") == 2 and Path("run/result.json").exists()


@pytest.mark.parametrize(
    ("job", "keys", "message"),
    [
        ("ppo", ["resume=run", "env.n_envs=2"], r"cannot continue with env.n_envs=2 \(was 4\)"),
        ("ppo", ["resume=run", "network.width=8"], "network.width=8"),
        ("ppo", ["resume=run", "task=hopper"], "env.task=hopper"),
        ("ppo", [*CARTPOLE, "logdir=run", "resume=auto", "seed=1"], "seed=1"),
        ("ppo", ["resume=run", "train.actor_lr=-1"], "must be above 0"),
        ("ppo", ["resume=run", "train.actr_lr=1"], "Did you mean train.actor_lr"),
        ("ppo", ["resume=run", "logdir=other"], "copy the folder"),
        ("ppo", ["resume=nowhere"], "not a run folder"),
        ("ppo", [*CARTPOLE, "logdir=run"], "add resume=auto"),
        ("finetune", ["resume=run"], "`policytune ppo`"),
        ("eval", ["resume=run"], "nothing to resume"),
    ],
)
def test_what_cannot_be_resumed_is_refused_and_left_alone(job, keys, message):
    stop_after(1, "ppo", [*CARTPOLE, "logdir=run"])
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    with pytest.raises(UserError, match=message):
        policytune.run(job, keys)
    assert before == {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "damage", ["missing", "truncated", "foreign", "stateless", "another run's"]
)
def test_a_bad_checkpoint_is_named(damage):
    stop_after(1, "ppo", [*CARTPOLE, "logdir=run"])
    last = Path("run/checkpoint/last.pt")
    content = last.read_bytes()
    last.unlink()
    if damage == "truncated":
        last.write_bytes(content[: len(content) // 2])
    elif damage == "foreign":
        torch.save({"model": torch.zeros(1)}, last)
    elif damage == "stateless":
        shutil.copy("run/checkpoint/best.pt", last)
    elif damage == "another run's":
        stop_after(1, "ppo", [*CARTPOLE, "logdir=other", "seed=1"])
        shutil.copy("other/checkpoint/last.pt", last)
    with pytest.raises(UserError, match=r"last\.pt"):
        policytune.run("ppo", ["resume=run"])
    shutil.copy("run/checkpoint/itr_1.pt", last)
    policytune.run("ppo", ["resume=run"])
    assert n_rows("run") == 6


def test_only_the_newest_checkpoints_are_kept():
    keys = ["train.save_model_freq=1", "train.n_train_itr=11", "keep_checkpoints=3"]
    policytune.run("ppo", [*CARTPOLE, *keys, "logdir=run"])
    kept = {path.stem for path in Path("run/checkpoint").iterdir()}
    assert kept == {"best", "candidate", "last", "itr_9", "itr_10", "itr_11"}
    nine, ten = (saved_weights(f"run/checkpoint/itr_{n}.pt") for n in (9, 10))
    assert not torch.equal(nine, ten)
    Path("run/checkpoint/itr_9.pt").rename("run/checkpoint/last.pt")
    stop_after(10, "ppo", ["resume=run"])
    assert n_rows("run") == 10 and not Path("run/checkpoint/itr_11.pt").exists()
    assert torch.equal(ten, saved_weights("run/checkpoint/last.pt"))


@pytest.fixture
def server(monkeypatch):
    """Stands in for wandb's, with the rows of each run by its id."""
    server = {}

    def init(id, resume, **_):
        resumed, rows = id in server, server.setdefault(id, [])
        return SimpleNamespace(
            resumed=resumed and resume == "allow",
            summary=dict(rows[-1]) if rows else {},
            log=rows.append,
            define_metric=lambda *_, **__: None,
            finish=lambda **_: None,
        )

    monkeypatch.setattr(wandb, "init", init)
    monkeypatch.setattr(tracker, "_logged_in", lambda *_: True)
    return server


def test_an_online_wandb_run_continues_under_its_id(server):
    keys = [*CARTPOLE[1:], "wandb.mode=online", "logdir=run", "train.save_model_freq=2"]
    with pytest.raises(ZeroDivisionError):
        run_with("ppo", keys, itr4=lambda _: 1 / 0)
    policytune.run("ppo", ["resume=run"])
    assert [[row["itr"] for row in rows] for rows in server.values()] == [[1, 2, 3, 4, 5, 6]]


@pytest.mark.parametrize("first_release", [False, True])
def test_a_copied_folder_gets_a_wandb_run_of_its_own(server, first_release):
    stop_after(2, "ppo", [*CARTPOLE[1:], "wandb.mode=online", "logdir=run"])
    if first_release:
        record = yaml.safe_load(Path("run/config.yaml").read_text())
        kept = {name: x for name, x in record.items() if name not in ("wandb_id", "folder_id")}
        Path("run/config.yaml").write_text(yaml.safe_dump(kept))
    shutil.copytree("run", "copy")
    for itr, folder in ((3, "copy"), (4, "copy"), (3, "run")):
        stop_after(itr, "ppo", [f"resume={folder}"])
    assert [[row["itr"] for row in rows] for rows in server.values()] == [[1, 2, 3], [3, 4]]


def test_resume_auto_needs_no_base(base):
    shutil.copytree(base, "base")
    keys = [*SIX, "base_policy_path=base", "logdir=run", "resume=auto", "train.n_train_itr=2"]
    stop_after(1, "finetune", keys)
    before = policytune.load_config("finetune", keys)
    shutil.rmtree("base")
    assert policytune.load_config("finetune", keys) == before
    result = policytune.run("finetune", keys)
    assert n_rows("run") == 2 and policytune.run("finetune", keys) == result
    with pytest.raises(UserError, match=r"cannot continue with policy\.act_steps=2"):
        policytune.run("finetune", [*keys, "policy.act_steps=2"])


def no_gpu_memory(*_, **__):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


def no_host_memory(*_, **__):
    torch.empty(2**60, dtype=torch.uint8)


@pytest.mark.parametrize("fail", [no_gpu_memory, no_host_memory])
def test_a_lack_of_memory_is_not_called_damage(fail, monkeypatch):
    folder = RunFolder(FIXTURES / "v1" / "tuned")
    advice = "Ran out of memory while loading .* Keep that file"
    with pytest.raises(RunError, match=advice):
        load_last(folder, fail)
    for owner, name in ((torch.nn.Module, "load_state_dict"), (torch, "load")):
        monkeypatch.setattr(owner, name, fail)
        with pytest.raises(RunError, match=advice):
            policytune.load_policy(folder.path)
    with pytest.raises(RunError, match=r"Ran out of memory .* resume=run"):
        run_with("ppo", [*CARTPOLE, "logdir=run"], itr1=fail)


@pytest.mark.slow
def test_twenty_kills_change_nothing():
    keys = ["--config-name=ppo", *CARTPOLE, *STATEFUL, "train.save_model_freq=1"]
    keys += ["train.n_train_itr=400", "train.val_freq=25", "resume=auto"]
    chance, partial, mid_save = random.Random(0), Path("run/checkpoint/.last.pt.partial"), 0
    for kill in range(20):
        rows, process = n_rows("run"), start_cli(*keys, "logdir=run")
        wait_until(lambda rows=rows: n_rows("run") > rows + 1, process)
        if kill % 2:
            while not partial.exists():
                assert process.poll() is None
        else:
            time.sleep(chance.uniform(0, 0.1))
        os.kill(process.pid, signal.SIGKILL)
        process.communicate()
        mid_save += partial.exists()
    assert mid_save >= 3
    policytune.run("ppo", ["resume=run"])
    policytune.run("ppo", [*keys[1:], "logdir=whole"])
    assert_same_run("whole", "run")
