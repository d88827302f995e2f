"""`policytune ... | head` ends as it would have, and with no traceback."""

import os
import subprocess
import sys

import pytest

from .helpers import ROOT

PPO = ["--config-name=ppo", "task=cartpole"]


@pytest.mark.parametrize(
    ("arguments", "closed", "unbuffered", "status"),
    [
        (["--help"], "stdout", "", 0),
        ([*PPO, "--cfg", "job"], "stdout", "1", 0),
        ([*PPO, "--multirun", "train.gama=0,1"], "stdout", "", 2),  # Hydra logs each job
        (["sed=1"], "stderr", "", 2),
    ],
)
def test_a_closed_pipe_changes_nothing(arguments, closed, unbuffered, status):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, closed: pipe}
        command = [sys.executable, ROOT / "script" / "run.py", *arguments]
        env = {**os.environ, "PYTHONUNBUFFERED": unbuffered}
        done = subprocess.run(command, env=env, text=True, check=False, **streams)
    assert done.returncode == status and "BrokenPipe" not in (done.stderr or ""), done.stderr
