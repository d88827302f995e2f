"""The short form of the command, paths as people name them, and task files as they save them."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
import yaml
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

import policytune
from policytune.agent.dataset.paths import matches
from policytune.agent.jobs.table import JOBS
from policytune.agent.run.job import command
from policytune.script.text_values import quote_text

from .entry_point import status_of
from .helpers import SHORT

ODD = ["a,b", "lr=1e-3,seed=0", "[old]", "x[1", "my run (2)", "données", "数据", "it's", "{a:b}"]
NUMBERS = ["2024_12_29", "1e3", "007", "1.10", "7", "true", "inf"]


def values(argument, sweeps=False):
    """What each job would get."""
    quoted = quote_text(argument, sweeps)
    assert quote_text(quoted, sweeps) == quoted  # a job composes its overrides again
    parser = OverridesParser.create()
    override = parser.parse_override(quoted)
    texts = list(override.sweep_string_iterator()) if override.is_sweep_override() else []
    each = [f"key={text}" for text in texts] or [quoted]
    read = [parser.parse_override(item).value() for item in each]
    return OmegaConf.to_container(OmegaConf.create({"seed": 3, "all": read}), resolve=True)["all"]


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()


def test_bare_help_says_what_each_job_does(capsys):
    assert status_of("--help") == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {f"{job} {spec.summary}" for job, spec in JOBS.items()} <= set(lines)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["pretrian"], "Did you mean pretrain?"),
        (["eval", "--config-name=ppo"], "each name a job"),
        (["seed=1", "eval"], "put it first: policytune eval"),
        (["eval", "checkpoint=my", "run"], "spaces in quotes"),
        (["eval", "checkpoint=a,b"], "Add --multirun"),
        (["eval", "checkpoint=a,c"], "checkpoint=a,c does not exist"),
    ],
)
def test_a_mistaken_command_is_explained(arguments, message, capsys):
    touch("a", "b")
    assert status_of(*arguments) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("name", ODD + NUMBERS)
def test_a_path_is_taken_as_typed(name):
    assert list(map(str, values(f"logdir={name}", sweeps=True))) == [name]
    touch(name, "other")
    for key in ("base_policy_path", "checkpoint", "dataset.path", "prompts.path", "model.name"):
        assert list(map(str, values(f"{key}={name}"))) == [name]
    assert list(map(str, values(f"dataset.path=[other,{name}]")[0])) == ["other", name]
    assert list(map(str, values(f"runs={name},other", sweeps=True))) == [name, "other"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text("ab1 ,=[](){}'\"\\$~*é.:", min_size=1, max_size=8).filter(lambda x: x.strip(".")))
def test_a_suggested_command_names_its_path(name):
    Path(name).touch()
    program, job, argument = shlex.split(command("eval", checkpoint=Path(name)))
    assert (program, job) == ("policytune", "eval")
    assert Path(str(values(argument)[0])) == Path(name)
    Path(name).unlink()


@pytest.mark.parametrize(
    ("argument", "wanted"),
    [
        ("base_policy_path=null", [None]),
        ("base_policy_path=a,b,null", ["a", "b", None]),
        ("base_policy_path='a,b',\"c d\"", ["a,b", "c d"]),
        ("base_policy_path=choice(a,b)", ["a", "b"]),
        (r"base_policy_path=a\,b", ["a,b"]),
        ("+base_policy_path=é/${seed},${oc.select:none,b}", ["é/3", "b"]),
        ("logdir='${seed},x'", ["3,x"]),
        ("dataset.path=[a, 'b,c',${seed}/é]", [["a", "b,c", "3/é"]]),
        ("dataset.path=[a,b],[c]", [["a", "b"], ["c"]]),
        ("dataset.path=[d/ep_[0-3].npz,*.h5]", [["d/ep_[0-3].npz", "*.h5"]]),
        ("dataset.path=[ab]*.npz", ["[ab]*.npz"]),
        ("env.name=A-v0,B-v0", ["A-v0", "B-v0"]),
        ("seed=1_0,1e3", [10, 1000.0]),
        ("env.kwargs.size=[1,2]", [[1, 2]]),
    ],
)
def test_hydras_own_forms_keep_their_meaning(argument, wanted):
    assert values(argument, sweeps=True) == wanted


def test_files_decide_where_a_comma_belongs():
    touch("a", "a,1", "b", "a,b", "modèle.xml", "v[2],x/1.npz")
    assert values("runs=a,1,b", sweeps=True) == ["a,1", "b"]
    assert values("runs=a,b", sweeps=True) == ["a", "b"] and values("runs=a,b") == ["a,b"]
    assert values("env.kwargs.xml_file=modèle.xml") == ["modèle.xml"]
    assert values("dataset.path=[v[2],x/*.npz,b]") == [["v[2],x/*.npz", "b"]]
    assert matches(Path("v[2],x/*.npz")) == [Path("v[2],x/1.npz")]


def test_odd_paths_go_through_a_run_its_resumption_and_a_sweep(base, capsys):
    odd = "é=1, [b]"
    shutil.copytree(base, odd)
    policytune.run("finetune", [f"base_policy_path={odd}", "logdir=2024_12_29", *SHORT])
    assert status_of("resume=2024_12_29", "train.n_train_itr=3") == 0
    config = yaml.safe_load(Path("2024_12_29/config.yaml").read_text())
    assert (config["logdir"], config["base_policy_path"]) == ("2024_12_29", odd)
    assert config["train"]["n_train_itr"] == 3

    sweep = ["eval", "-m", f"checkpoint={odd},2024_12_29", "n_episodes=2", "logdir=ü,1"]
    assert status_of(*sweep) == 0
    assert all(json.loads(Path("ü,1", n, "result.json").read_text()) for n in "01")
    assert capsys.readouterr().out.splitlines()[-1] == "Next: policytune report 'runs=ü,1'"


TASK = "task: mine\nname: CartPole-v1\nmax_episode_steps: 7\n"
TASK_FILES = {
    "comment": f"# {'Our tâche. ' * 60}\n\n# @author A B C\n# @package env  # why\n{TASK}".encode(),
    "no_header": TASK.encode(),
    "document": f"---\n# @package env\n{TASK}".encode(),
    "notepad": f"# @package env\n{TASK}".replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": f"# @package env\n{TASK}".encode("utf-16"),
    "under_env": b"env: {name: CartPole-v1, max_episode_steps: 7}",
    "global": b"# Ours.\n# @package _global_\nenv: {name: CartPole-v1, max_episode_steps: 7}",
}


@pytest.mark.parametrize("form", TASK_FILES)
def test_a_task_file_is_read_as_it_was_saved(form, capsys):
    file = Path("my/task/mine.yml" if form == "no_header" else "my/task/mine.yaml")
    file.parent.mkdir(parents=True)
    file.write_bytes(TASK_FILES[form])
    assert status_of("ppo", "--config-dir=my", "task=mine", "env.name=Other-v0", "-c", "job") == 0
    config = yaml.safe_load(capsys.readouterr().out)
    assert (config["env"]["name"], config["env"]["max_episode_steps"]) == ("Other-v0", 7)
    assert "task" not in config


def test_a_task_file_is_read_so_from_python_and_the_programs_hydra_is_left_alone():
    Path("my,1/task").mkdir(parents=True)
    Path("my,1/task/mine.yaml").write_text(TASK)
    cfg = policytune.load_config("ppo", ["hydra.searchpath=[my,1]", "task=mine"])
    assert cfg.env.max_episode_steps == 7
    assert SourcesRegistry.instance().resolve("file").__module__.startswith("hydra.")


@pytest.mark.parametrize(
    ("name", "text", "message"), [("mine", "# To do", "holds no task"), ("door", TASK, "Rename it")]
)
def test_a_task_file_that_would_do_nothing_is_refused(name, text, message, capsys):
    Path("my/task").mkdir(parents=True)
    Path(f"my/task/{name}.yaml").write_text(text)
    assert status_of("ppo", "--config-dir=my", f"task={name}") == 2
    assert message in capsys.readouterr().err
