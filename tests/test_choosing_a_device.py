"""Which device a job takes, what it says of it, TF32's switches, and Windows."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml

import policytune
from policytune import UserError
from policytune.util import device as devices
from policytune.util.device import choose_device, unused_gpu
from policytune.util.precision import without_tf32

from .fake_cuda import fake_cuda
from .helpers import FIXTURES, ROOT


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """The root of a machine whose torch is built for CUDA and finds no GPU."""

    def init():
        raise RuntimeError("The NVIDIA driver on your system is too old (found 11040). Please")

    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: False)
    monkeypatch.setattr("torch.backends.cuda.is_built", lambda: True)
    monkeypatch.setattr("torch.cuda.init", init)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return tmp_path


def add(root, path, text=""):
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    (root / path).write_text(text)


def add_card(root, slot, vendor, kind):
    add(root, f"sys/bus/pci/devices/{slot}/vendor", f"{vendor}\n")
    add(root, f"sys/bus/pci/devices/{slot}/class", f"{kind}\n")


def test_names_come_to_the_devices_that_tensors_report():
    with fake_cuda(), torch.cuda.device(1):
        for name, wanted in {"auto": "cuda:1", "cuda": "cuda:1", "cuda:0": "cuda:0"}.items():
            assert choose_device(name) == torch.device(wanted)
        assert choose_device("mps") == torch.zeros(1, device="mps").device
        assert unused_gpu() is None


@pytest.mark.parametrize("name", ["cuda:2", "cuda:256"])
def test_a_gpu_that_is_not_there_is_refused(name, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    message = f"base_device={name}, but torch sees cuda:0 to cuda:1, .*DEVICES=2,3"
    with fake_cuda(), pytest.raises(UserError, match=message):
        choose_device(name, "base_device")


@pytest.mark.parametrize(("name", "message"), [("mps", "no Apple GPU"), ("gpu", "Use auto, cpu")])
def test_other_names_that_are_refused(machine, name, message):
    with pytest.raises(UserError, match=message):
        choose_device(name)


def test_nothing_is_said_where_there_is_no_nvidia_gpu(machine):
    add_card(machine, 0, "0x8086", "0x030000")
    add_card(machine, 1, "0x10de", "0x040300")  # its sound card
    assert unused_gpu(machine) is None
    add_card(machine, 2, "0x10de", "0x030200")
    assert "driver on your system is too old (found 11040))" in unused_gpu(machine)


@pytest.mark.parametrize(
    ("sign", "built", "visible", "reason"),
    [
        ("dev/nvidia0", False, None, "built without CUDA"),
        ("usr/lib/wsl/lib/libcuda.so.1", True, "", "CUDA_VISIBLE_DEVICES='' hides"),
        ("dev/nvidia3", True, "-1", "CUDA_VISIBLE_DEVICES='-1' hides"),
        ("dev/nvidia0", True, "7", "CUDA_VISIBLE_DEVICES=7 names one"),
    ],
)
def test_why_a_gpu_cannot_be_used(machine, monkeypatch, sign, built, visible, reason):
    add(machine, sign)
    monkeypatch.setattr("torch.backends.cuda.is_built", lambda: built)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert choose_device("auto").type == "cpu" and reason in unused_gpu(machine)
    with pytest.raises(UserError, match=reason):
        choose_device("cuda")


def test_auto_passes_over_a_gpu_that_torch_lists_and_cannot_run_on(monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nand more")

    with fake_cuda(), monkeypatch.context() as patch:
        patch.setattr("torch.ones", fail)
        assert choose_device("auto").type == "cpu"
        assert "(CUDA error: no kernel image is available)" in unused_gpu()


def test_auto_leaves_an_apple_gpu_and_says_how_to_ask_for_it(machine, monkeypatch):
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: True)
    assert choose_device("auto").type == "cpu" and "device=mps" in unused_gpu(machine)


@pytest.mark.parametrize("asked", ["auto", "cpu"])
def test_a_job_warns_of_an_unused_gpu_unless_the_cpu_was_asked_for(
    asked, base, machine, monkeypatch, capsys
):
    monkeypatch.setattr(devices, "_has_nvidia_gpu", lambda root: True)
    keys = [f"checkpoint={base}", "n_episodes=1", "n_threads=1", "logdir=run"]
    policytune.run("eval", [*keys, f"device={asked}"])
    out, err = capsys.readouterr()
    assert out.startswith("device: cpu\n")
    assert err.count("This machine has a GPU, but torch cannot start CUDA") == (asked == "auto")
    assert yaml.safe_load(Path("run/config.yaml").read_text())["device"] == "cpu"


OLD_SWITCHES = [
    "get_float32_matmul_precision()",
    "backends.cuda.matmul.allow_tf32",
    "backends.cudnn.allow_tf32",
]
NEW_SWITCHES = ["cuda.matmul", "mkldnn.matmul", "cudnn.conv", "cudnn.rnn"]


def switches():
    """Torch raises on reading an old switch that the new ones contradict."""
    values = []
    for name in [*OLD_SWITCHES, *(f"backends.{each}.fp32_precision" for each in NEW_SWITCHES)]:
        try:
            values.append(eval(f"torch.{name}"))
        except RuntimeError:
            values.append("unreadable")
    return values


@pytest.mark.parametrize(
    "setting",
    [
        "backends.cudnn.allow_tf32 = True",
        "backends.cudnn.allow_tf32 = False",
        "backends.cuda.matmul.allow_tf32 = True",
        "set_float32_matmul_precision('medium')",
        "backends.fp32_precision = 'tf32'",
        "backends.cuda.matmul.fp32_precision = 'tf32'",
        "backends.cudnn.conv.fp32_precision = 'ieee'",
    ],
)
def test_tf32_is_off_inside_and_as_the_user_set_it_afterwards(setting):
    usual = switches()
    try:
        with without_tf32():  # which this test trusts to tidy up, and then checks
            torch.backends.cudnn.allow_tf32 = True
            for name in NEW_SWITCHES[:2]:
                exec(f"torch.backends.{name}.fp32_precision = 'none'")
            exec(f"torch.{setting}")
            before = switches()
            with pytest.raises(KeyError), without_tf32():
                assert switches() == ["highest", False, False, *["ieee"] * 4]
                raise KeyError
            assert switches() == before
            torch.backends.fp32_precision = "none"
    finally:
        torch.backends.fp32_precision = "none"
    assert switches() == usual


AS_WINDOWS = """
import signal, sys
{first}
sys.platform = "win32"
sys.modules.update(fcntl=None, resource=None)
del signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGKILL
"""


def as_windows(program, first=""):
    """Libraries in `first` are imported before the pretence, since theirs are Linux builds."""
    command = [sys.executable, "-c", AS_WINDOWS.format(first=first) + program]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_on_windows_jobs_say_that_they_need_wsl():
    script = str(ROOT / "script" / "run.py")
    for start in (f"import runpy; runpy.run_path({script!r})", "import policytune.script.run"):
        done = as_windows(start)
        assert done.returncode == 1 and done.stderr.count("\n") == 1 and "WSL" in done.stderr
    assert "inside WSL" in as_windows("from policytune import run").stderr.splitlines()[-1]


@pytest.mark.slow
def test_on_windows_a_policy_still_loads():
    program = f"import policytune; policytune.load_policy({str(FIXTURES / 'v2' / 'base')!r})"
    done = as_windows(program, first="import torch, gymnasium, tqdm, multiprocessing.connection")
    assert done.returncode == 0, done.stderr
