"""`make bench-gpu` at a small size, on an emulated GPU whose graphs replay recorded operators."""

import contextlib
import re
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks import gpu as bench

from .fake_cuda import fake_cuda


class Graph(TorchDispatchMode):
    """As CUDA's, it repeats the operators on the same memory, without the Python around them."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        if not operator.is_view:
            self.calls.append((operator, args, kwargs or {}, result))
        return result

    def replay(self):
        with torch._C.DisableTorchFunction():
            for operator, args, kwargs, result in self.calls:
                fresh = operator(*args, **kwargs)
                for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                    old.copy_(new)


@contextlib.contextmanager
def with_graphs(monkeypatch):
    @contextlib.contextmanager
    def capture(graph, stream):
        waits = gpu.syncs.total()
        with graph:
            yield
        assert gpu.syncs.total() == waits, "a real capture fails if the host waits"

    for name in ("Stream", "current_stream", "reset_peak_memory_stats"):
        monkeypatch.setattr(torch.cuda, name, mock.create_autospec(getattr(torch.cuda, name)))
    monkeypatch.setattr(torch.cuda, "stream", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph", capture)
    for name, value in {"BATCHES": (1, 40), "CALLS": 1, "TURNS": 1}.items():
        monkeypatch.setattr(bench, name, value)
    with fake_cuda() as gpu:
        yield gpu


def test_without_a_gpu_it_says_so(monkeypatch):
    monkeypatch.setattr("sys.argv", ["gpu.py"])
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.backends.cuda.is_built", lambda: False)
    with pytest.raises(SystemExit, match=r"needs a CUDA GPU, but torch .* of torch\. Nothing was"):
        bench.main()


@pytest.mark.slow
def test_it_notices_a_graph_that_does_not_follow_its_inputs(base, monkeypatch):
    with with_graphs(monkeypatch), torch.cuda.device(1):
        assert bench.sampler(torch.device("cuda:1"), base)
        monkeypatch.setattr(Graph, "replay", lambda self: None)
        assert not bench.sampler(torch.device("cuda:1"), base)


@pytest.mark.slow
def test_it_measures_everything_and_then_reports_failed_tests(monkeypatch, capsys):
    small = ["n_threads=1", "env.max_episode_steps=8"]
    tuning = [*small, "train.n_steps=2", "train.n_train_itr=2", "train.update_epochs=1"]
    monkeypatch.setattr("sys.argv", ["gpu.py", "--gpu", "1"])
    monkeypatch.setattr(bench, "tests_pass", lambda: False)
    monkeypatch.setattr(bench, "COPIES", (8,))
    monkeypatch.setattr(bench, "PRETRAINING", [*bench.PRETRAINING, *small, "train.n_batches=1"])
    monkeypatch.setattr(bench, "FINETUNING", [*bench.FINETUNING, *tuning])
    with with_graphs(monkeypatch) as gpu, pytest.raises(SystemExit, match=r": some tests failed\."):
        bench.main()
    out = capsys.readouterr().out
    print(out)
    assert gpu.used == {torch.device("cuda:1")} and not gpu.tf32
    assert "Hopper iteration" in out and re.search(r"8 copies: [\d,]+ steps/s", out)
    assert out.count("actions differ by 0e+00") == 2
