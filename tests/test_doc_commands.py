"""Every command and Python example of the manual, run page by page at a small size."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from policytune.script import command_line

from .dependencies import missing
from .entry_point import status_of
from .helpers import ROOT, SHARED
from .test_ray import ISOLATED, can_isolate

BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.S | re.M)
PAGES = [p for p in (ROOT / "README.md", *ROOT.glob("docs/*.md")) if BLOCK.search(p.read_text())]
PUSHT = SHARED / "data" / "pusht_zarr" / "pusht_cchi_v7_replay.zarr"
VULKAN = "VK_ICD_FILENAMES" in os.environ

NOT_RUN = {
    r"^(make|source|pip|python3 -m venv|\.venv-simulators)": "set-up, which .ci/run does itself",
    r"^(ray|export|test|sbatch) |\$HEAD|submitit_slurm": "needs a cluster",
    r"state_25\.pt|runs/imported": "needs DPPO's files; test_dppo_yaml.py has stand-ins",
    r"benchmarks[./](?!results\.py hopper$)|docs[./]make_": "a measurement, with no small size",
}
# Why such a command cannot run here, or None.
NEEDS = {
    "pick.place": lambda: missing("metaworld"),
    "=envpool": lambda: missing("envpool"),
    "=maniskill": lambda: missing("mani_skill") or (None if VULKAN else "needs Vulkan"),
    "runs/lift": lambda: missing("robosuite"),
    "pusht": lambda: missing("gym_pusht") or (None if PUSHT.exists() else "needs Push-T's data"),
    r"[= ]appo\b": lambda: (
        missing("ray") or (None if can_isolate() else "needs a network namespace")
    ),
}
FEW = ["n_episodes=2", "train.val_episodes=2", "wandb=null"]
PPO = [*FEW, "env.n_envs=2", "train.n_steps=4", "train.n_train_itr=2"]
SMALL = {
    "quickstart": [*PPO, "pretrain.n_epochs=1", "pretrain.val_episodes=2", "network.width=16"],
    "pretrain": [*FEW, "train.n_epochs=1", "network.width=16"],
    "finetune": PPO,
    "ppo": PPO,
    "residual": [*FEW, "env.n_envs=2", "train.n_train_itr=1", "train.batch_size=8"],
    "appo": [*PPO, "train.train_batch_size=16", "train.min_time_s_per_iteration=0.2"],
    "rlhf": [*FEW, "train.n_train_itr=1", "train.n_responses=8", "train.batch_size=8"],
    "import_policy": ["n_episodes=2"],
    "eval": ["n_episodes=2"],
    "collect": ["n_episodes=2"],
    "inspect": ["n_episodes=2"],
}


def commands(block):
    lines = re.sub(r"\s*\\\n\s*", " ", block).splitlines()
    return [command for line in lines if (command := re.sub(r"(^|\s+)#.*", "", line))]


def job_of(arguments):
    return command_line.parse(arguments).config_name or "quickstart"


def shrink(arguments):
    if any(word.startswith("resume=") and word != "resume=auto" for word in arguments):
        return [re.sub(r"n_train_itr=\d+", "n_train_itr=3", word) for word in arguments]
    job = job_of(arguments)
    if job == "rlhf":  # a tiny model stands in for those that would be downloaded
        from .tiny_language import TEMPLATE, save_model

        save_model("tiny", "llama", template=TEMPLATE)
        arguments += ["model.name=./tiny"]
        if "reward.function" not in " ".join(arguments):
            arguments += ["reward.function=tests.tiny_language:share_good"]
    lone = ["env.n_envs=1"] if "env.n_envs=1" in arguments else []
    return arguments + SMALL.get(job, []) + lone


def run_command(command):
    words = shlex.split(re.sub(r"--episodes \d+", "--episodes 2", command))
    if words[:2] == ["python", "script/run.py"]:
        words[:2] = ["policytune"]
    if words[:2] == ["python", "benchmarks/results.py"]:
        words += ["--seeds", "0", "--out", "published", "--keys", *SMALL["quickstart"]]
    if "task=robosuite" in words:  # its whole episodes would take minutes
        words += ["env.max_episode_steps=20"]
    if words[0] == "python":
        subprocess.run([sys.executable, *words[1:]], check=True)
        return
    assert words[0] == "policytune", f"Run this, or give a reason in NOT_RUN: {command}"
    if job_of(words[1:]) == "appo":
        program = [*ISOLATED, sys.executable, ROOT / "script" / "run.py"]
        subprocess.run([*program, *shrink(words[1:])], check=True)
    else:
        assert status_of(*shrink(words[1:])) == 0, command


def run_page(page):
    """Run all that can be run here, and return why the rest could not.

    A Python block that begins with a file's name is saved as that file.
    """
    n_run, left_out = 0, []
    for name in ("examples", "cfg", "benchmarks", "docs"):
        Path(name).symlink_to(ROOT / name)
    Path(PUSHT.name).symlink_to(PUSHT)
    for language, block in BLOCK.findall(page.read_text()):
        if language == "sh":
            for command in commands(block):
                if any(re.search(sign, command) for sign in NOT_RUN):
                    continue
                lacks = (lack() for sign, lack in NEEDS.items() if re.search(sign, command))
                if reason := next(filter(None, lacks), None):
                    left_out.append(f"{reason}, for `{command}`")
                else:
                    run_command(command)
                    n_run += 1
        elif file := re.match(r"# (\w+\.py)\n", block):
            Path(file[1]).write_text(block)
        else:
            exec(compile(block, page.name, "exec"), {})
            n_run += 1
    return left_out if n_run or left_out else ["NOT_RUN excuses every command"]


@pytest.fixture(scope="session")
def tutorial(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("tutorial"))
        assert run_page(ROOT / "docs" / "tutorial.md") == []
        return Path.cwd()


@pytest.mark.slow
@pytest.mark.draws_curve
@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.stem)
def test_a_page_runs(page, request):
    text = page.read_text()
    if page.stem == "tutorial":
        assert (request.getfixturevalue("tutorial") / "runs/robot/policy.onnx").exists()
        return
    for name in ("demos", "my_policy.pt", "runs/base", "runs/tuned", "runs/sweep"):
        if re.search(rf'[="[,]{name}\b', text) and f"logdir={name}" not in text:
            made = request.getfixturevalue("tutorial")
            for module in ("my_task.py", "my_policy.py"):
                shutil.copy(made / module, ".")
            (shutil.copytree if (made / name).is_dir() else shutil.copy)(made / name, name)
    if left_out := run_page(page):
        pytest.skip(f"The rest of {page.name} ran. Left out: " + "; ".join(left_out))


@pytest.mark.parametrize("form", ["eval", "--config-name=eval"])
def test_a_command_is_shrunk_in_either_form(form):
    assert shrink([form, "checkpoint=a"]) == [form, "checkpoint=a", "n_episodes=2"]


def test_a_command_that_cannot_run_is_named_and_the_later_ones_run(monkeypatch):
    monkeypatch.setitem(NEEDS, "exotic", lambda: missing("no_such_module"))
    Path("later.py").write_text("open('ran', 'w').close()")
    Path("page.md").write_text("```sh\npython exotic.py\npython later.py\n```\n")
    assert run_page(Path("page.md")) == [
        "could not import 'no_such_module', for `python exotic.py`"
    ]
    assert Path("ran").exists()
