import os
import signal

import pytest
from hypothesis import settings

import policytune
from examples import obstacle

from .dependencies import broken_promises
from .helpers import OBSTACLE, ROOT, SMALL, STARTED

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", HF_HUB_OFFLINE="1")
os.environ["PYTHONPATH"] = str(ROOT)
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


def fail_if_promised(report):
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else ""
    if report.skipped and (modules := broken_promises(reason)):
        report.outcome, report.longrepr = "failed", f"CI should have {modules}. {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_promised((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_promised((yield))


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    """Default logdirs land here."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def curve_is_drawn_only_where_it_is_checked(request, monkeypatch):
    """Drawing it takes longer than all the rest of a small run."""
    if not request.node.get_closest_marker("draws_curve"):
        monkeypatch.setattr("policytune.agent.loop.plot_curve", lambda *_: None)


@pytest.fixture(autouse=True)
def no_job_is_left_running():
    """A test that fails halfway may have started one that has no end."""
    yield
    while STARTED:
        if (process := STARTED.pop()).poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@pytest.fixture(autouse=True)
def priority_is_left_alone():
    """A video encoder can make the process real-time, and later tests then starve each other."""
    before = os.sched_getscheduler(0)
    yield
    assert os.sched_getscheduler(0) == before


@pytest.fixture(scope="session")
def demos(tmp_path_factory):
    path = tmp_path_factory.mktemp("demos") / "obstacle.npz"
    obstacle.record(path)
    return path


@pytest.fixture(scope="session")
def base(demos, tmp_path_factory):
    """The run folder of a small, briefly pretrained diffusion policy."""
    logdir = tmp_path_factory.mktemp("base")
    keys = [f"dataset.path={demos}", f"logdir={logdir}", "network.width=32", "train.n_epochs=8"]
    policytune.run("pretrain", [*OBSTACLE, *SMALL, *keys, "policy.denoising_steps=6"])
    return logdir
