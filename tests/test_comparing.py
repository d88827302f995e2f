"""`eval` of several checkpoints, chosen seeds and reset options, and the report of such runs."""

import csv
import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict
from scipy import stats

import policytune
from policytune import UserError
from policytune.agent.env.config import EnvConfig
from policytune.agent.policies.policy_file import save_policy
from policytune.agent.tools.report import figures
from policytune.agent.tools.reset_options import read_reset_options
from policytune.model.policy.build import build_policy
from policytune.model.settings import Architecture
from policytune.model.spaces import Spaces
from policytune.util.schema import parse
from policytune.util.seeding import seeded_init

from .entry_point import status_of
from .test_report import table


class Slope(gymnasium.Env):
    """Three steps that each pay the action, less `drag`, from a seeded or given start."""

    observation_space = Dict(near=Box(-9, 9, (1,)), far=Box(-9, 9, (2,)))
    action_space = Box(-1, 1, (1,))

    def __init__(self, drag=0.0):
        self.drag = drag

    def observe(self):
        return {"near": np.float32([self.place]), "far": np.float32([self.place, self.steps])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = float((options or {}).pop("start", self.np_random.normal())), 0
        if "shifts" in (options or {}):
            self.place += options["shifts"].sum()  # which a list cannot do
        return self.observe(), {}

    def step(self, action):
        self.place, self.steps = self.place + (move := float(action[0]) - self.drag), self.steps + 1
        done = self.steps == 3
        return self.observe(), move, done, False, {"success": done and self.place > 0}


def store(path, key="near", env=(), **policy):
    settings = {"policy": {"kind": "flow", "flow_steps": 1, **policy}, "network": {"width": 8}}
    spaces = Spaces({key: list(Slope.observation_space[key].shape)}, [1])
    with seeded_init(0, path), torch.no_grad():
        built = build_policy(spaces, parse(Architecture, settings))
    task = {"_target_": f"{__name__}.Slope", "success_key": "success", **dict(env or ())}
    save_policy(Path(path), built, EnvConfig() if env is None else parse(EnvConfig, task))


@pytest.fixture(autouse=True)
def two_policies(in_scratch_folder):
    store("a.pt")
    store("b.pt", "far", cond_steps=2, horizon_steps=2, flow_steps=2)


def evaluate(checkpoint, *overrides, logdir="run"):
    keys = [f"checkpoint={checkpoint}", f"logdir={logdir}", "n_threads=1", "env.n_workers=0"]
    return policytune.run("eval", [*keys, *overrides])


def column(name, checkpoint=None, logdir="run"):
    with open(f"{logdir}/episodes.csv", newline="", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row.get("checkpoint") == checkpoint]
    return np.array([json.loads(row[name]) for row in rows])


def test_checkpoints_are_scored_as_alone_and_compared_as_scipy_would(capsys):
    result = evaluate("[a.pt,b.pt,a.pt]")
    assert "b.pt minus a.pt (paired by episode" in capsys.readouterr().out
    alone = evaluate("b.pt", logdir="alone")
    assert result["scores"][1] == alone and result["return"] == result["scores"][0]["return"]
    assert result == json.loads(Path("run/result.json").read_text())
    other, copy = result["comparisons"]
    assert (copy["difference"], copy["p_value"], copy["return"]["p_value"]) == (0, 1, 1)
    assert (column("seed", "b.pt") == column("seed", "a.pt")[:100]).all()
    gaps = column("success", "b.pt") - column("success", "a.pt")[:100]
    assert other["difference"] == pytest.approx(gaps.mean())
    test = stats.binomtest(int((gaps > 0).sum()), int((gaps != 0).sum()))
    assert other["p_value"] == pytest.approx(test.pvalue)
    test = stats.ttest_rel(column("return", "b.pt"), column("return", "a.pt")[:100])
    assert other["return"]["p_value"] == pytest.approx(test.pvalue)


def test_without_success_the_return_is_compared():
    result = evaluate("[a.pt,b.pt]", "env.success_key=null", "seeds=[7,3,11]")
    (comparison,), (first, second) = result["comparisons"], result["scores"]
    assert comparison["measure"] == "return" and column("seed", "b.pt").tolist() == [7, 3, 11]
    assert comparison["difference"] == pytest.approx(second["return"] - first["return"])


class Robot(Slope):
    """It starts wherever it happens to be."""

    def reset(self, *, seed=None, options=None):
        return super().reset(options={"start": np.random.default_rng().normal()})


@pytest.mark.parametrize("n_envs", [1, 4])
def test_a_task_that_cannot_be_seeded_is_compared_unpaired(n_envs, capsys):
    store("c.pt")
    keys = [f"env._target_={__name__}.Robot", f"env.n_envs={n_envs}", "n_episodes=9"]
    (comparison,) = evaluate("[a.pt,c.pt]", *keys)["comparisons"]
    test = stats.ttest_ind(column("return", "c.pt"), column("return", "a.pt"), equal_var=False)
    assert comparison["p_value"] == pytest.approx(test.pvalue)
    assert not comparison["paired"] and "unpaired" in capsys.readouterr().out


def test_each_checkpoint_meets_each_line_of_reset_options(capsys):
    Path("starts.jsonl").write_text('{"start": 5}\n{"start": -5}\n' * 4)
    evaluate("[a.pt,b.pt]", "reset_options=starts.jsonl")
    for name in ("a.pt", "b.pt"):
        assert column("success", name).tolist() == [1, 0] * 4
        assert column("options", name)[1] == {"start": -5}
    assert "No line" not in capsys.readouterr().err
    Path("starts.jsonl").write_text('{"shifts": [4, 4]}\n{"shifts": [[-9]]}')
    evaluate("a.pt", "reset_options=starts.jsonl", logdir="arrays")
    assert column("success", logdir="arrays").tolist() == [1, 0]
    Path("starts.jsonl").write_text('{"begin": 5}')
    evaluate("a.pt", "reset_options=starts.jsonl", logdir="ignored")
    assert "No line of starts.jsonl changes the first observation" in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_reset_options_as_people_save_them(encoding, newline):
    text = '# starts\n{"a": "é\u2028"}\n\n  {}  '.replace("\n", newline)
    Path("o.jsonl").write_bytes(text.encode(encoding))
    assert read_reset_options("o.jsonl") == {2: {"a": "é\u2028"}, 4: {}}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"\n", "is empty"),
        (b"{}\n{'a': 1}", "line 2, is not a JSON object"),
        (b"[1, 2]", "line 1, is not a JSON object"),
        (b'{"a": 1, "a": 2}', "gives 'a' twice"),
        (b'// starts\n{"a": [NaN]}', "line 2, holds NaN"),
        (b'{"a": "\xe9"}', "not UTF-8"),
    ],
)
def test_a_bad_file_of_reset_options_is_named(content, words):
    Path("o.jsonl").write_bytes(content)
    with pytest.raises(UserError, match=words):
        read_reset_options("o.jsonl")


@pytest.mark.parametrize(
    ("checkpoint", "overrides", "words"),
    [
        ("[a.pt,c.pt]", [], "checkpoint=c.pt does not exist"),
        ("[]", [], "must be a path or a list"),
        ("a.pt", ["seeds=[1,2,1]"], "lists 1 2 times"),
        ("a.pt", ["seeds=[1,2]", "n_episodes=100"], "seeds lists 2, and n_episodes asks for 100"),
        ("a.pt", ["seeds=[1]", "reset_options=o.jsonl"], "seeds lists 1, and o.jsonl holds 2"),
        ("a.pt", ["reset_options=o.jsonl"], "cannot reset with the options of o.jsonl, line 3"),
    ],
)
def test_mistakes_write_nothing(checkpoint, overrides, words):
    Path("o.jsonl").write_text('{"start": 1}\n\n{"start": "left"}')
    with pytest.raises(UserError, match=words):
        evaluate(checkpoint, *overrides)
    assert not Path("run").exists()


def test_checkpoints_of_different_tasks_need_the_task_typed():
    store("c.pt", env={"kwargs": {"drag": 1}})
    with pytest.raises(UserError, match=r"different tasks.*with env\.kwargs\.drag=VALUE"):
        evaluate("[a.pt,c.pt]")
    scores = evaluate("[a.pt,c.pt]", "env.kwargs.drag=2", "n_episodes=2")["scores"]
    assert all(score["return"] <= -3 for score in scores)


def test_a_checkpoint_with_no_task_takes_that_of_the_others():
    store("bare.pt", env=None)
    listed = policytune.load_config("eval", ["checkpoint=[bare.pt,b.pt]"]).listed
    assert [own.env.success_key for own in listed] == ["success"] * 2


@pytest.mark.slow
def test_a_sweep_over_physics_gives_a_robustness_table_and_plot(capsys):
    keys = ["checkpoint=[a.pt,b.pt]", "env.kwargs.drag=10,-3,-20", "n_episodes=5", "n_threads=1"]
    assert status_of("--config-name=eval", "--multirun", *keys, "logdir=runs") == 0
    capsys.readouterr()
    policytune.run("report", ["runs=runs", "logdir=out"])
    rows = table("robustness", label="checkpoint=b.pt", key="env.kwargs.drag")
    assert [(row["value"], row["success"]) for row in rows] == [
        ("-20", "1.0"),
        ("-3", "1.0"),
        ("10", "0.0"),
    ]
    stored = json.loads(Path("runs/0/result.json").read_text())
    interval = [float(rows[2][f"return_{end}"]) for end in ("low", "high")]
    assert interval == stored["scores"][1]["return_ci"]
    assert float(table("comparisons")[0]["high"]) == stored["comparisons"][0]["difference_ci"][1]
    said = capsys.readouterr().out
    assert "0% [0%, 43%]" in said and "no clear difference" in said and "flow_steps" not in said
    names = {path.name.partition("_")[2] for path in Path("out/figures").glob("*.svg")}
    assert names == {"success_vs_env-kwargs-drag.svg", "return_vs_env-kwargs-drag.svg"}


def test_separate_evaluations_are_labelled_by_their_checkpoints(monkeypatch):
    monkeypatch.setattr(figures, "draw", lambda *_: (b"", b""))
    for name in ("a", "b"):
        evaluate(f"{name}.pt", "n_episodes=2", logdir=f"runs/{name}")
    policytune.run("report", ["runs=runs", "logdir=out"])
    assert [row["label"] for row in table("runs")] == ["checkpoint=a.pt", "checkpoint=b.pt"]
