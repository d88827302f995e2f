import csv
import json
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy import stats

import policytune
from policytune.agent.tools.report import figures
from policytune.agent.tools.report.curves import make_plots
from policytune.agent.tools.report.groups import make_sections
from policytune.agent.tools.report.runs import find_runs

from .helpers import FIXTURES


def write_run(name, seed=0, final=None, curve=(), job="finetune", **settings):
    """`curve` holds (steps, return). With no `final`, the run is unfinished."""
    folder = Path("runs", name)
    folder.mkdir(parents=True)
    config = {"format_version": 1, "job": job, "seed": seed, "logdir": str(folder), "run_id": name}
    config |= {"env": {"name": "Hopper-v5"}, "policy": {"kind": "flow"}, "lr": 0.1, **settings}
    (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    rows = [{"env_steps": x, "train_seconds": x / 10, "eval/return": y} for x, y in curve]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    if final is not None:
        base, final = ({"return": r, "return_ci": [r - 1, r + 1]} for r in (seed, final))
        (folder / "result.json").write_text(
            json.dumps({"base": base, "base_selection": base, "final": final})
        )
    return folder


def report(*overrides):
    return policytune.run("report", ["runs=runs", "logdir=out", *overrides])


def table(name, **where):
    with open(f"out/{name}.csv", newline="", encoding="utf-8") as file:
        return [row for row in csv.DictReader(file) if where.items() <= row.items()]


def labels(pool=()):
    sections = make_sections(find_runs(Path("runs"), set()), list(pool))
    return {g.label: [run.name for run in g.runs] for s in sections for g in s.groups}


@pytest.fixture
def undrawn(monkeypatch):
    """Drawing is most of a report's time."""
    monkeypatch.setattr(figures, "draw", lambda *_: (b"", b""))


def test_a_policy_that_never_changed_has_a_flat_curve(undrawn, capsys):
    lucky, usual = {"return": 10.0}, {"return": 7.0}  # on the selection and the reported episodes
    new = {"base_selection": lucky, "improved": False, "ended_by": "train.max_seconds"}
    for name, more, lr in (("new", new, 0.1), ("old", {}, 0.2)):
        folder = write_run(name, curve=[(100, 10), (200, 10)], lr=lr)
        (folder / "result.json").write_text(json.dumps({"base": usual, "final": usual, **more}))
    report()
    for name, steps in (("new", [0, 100, 200]), ("old", [100, 200])):
        rows = table("curves", run=name, axis="env_steps")
        assert [(float(row["x"]), float(row["mean"])) for row in rows] == [(x, 10) for x in steps]
    outcomes = [(row["returned_base"], row["ended_by"]) for row in table("runs")]
    assert outcomes == [("1", "train.max_seconds"), ("0", "")]
    assert "returned base" in capsys.readouterr().out


def test_seeds_are_pooled_with_students_interval(undrawn, capsys):
    curves = [[(100, 10), (200, 20)], [(100, 30), (300, 50)], [(200, 22), (400, 90)]]
    for seed, (final, curve) in enumerate(zip([10, 14, 24], curves, strict=True)):
        write_run(f"a{seed}", seed, final, curve, device=f"cuda:{seed}")
    write_run("b", final=100, lr=0.2)
    report()
    single, pooled = table("summary")
    assert [single[k] for k in ("lr", "final_return_low", "final_return_high")] == [
        "0.2",
        "99",
        "101",
    ]
    interval = stats.t.interval(0.95, 2, 16, stats.sem([10, 14, 24]))
    assert (pooled["finished"], pooled["base_return"], pooled["final_return"]) == (
        "3",
        "1.0",
        "16.0",
    )
    got = [float(pooled[f"final_return_{end}"]) for end in ("low", "high")]
    assert got == pytest.approx(interval, rel=1e-3)
    assert list(pooled)[-2:] == ["train_seconds", "lr"]  # the only setting that differs
    assert "16 [-1.91, 33.9]" in capsys.readouterr().out
    # From the base scores, and only as far as every seed went.
    seeds = np.array([[0, 10, 20], [1, 30, 40], [2, 12, 22]])
    for axis, x in (("env_steps", [0, 100, 200]), ("train_seconds", [0, 10, 20])):
        rows = table("curves", label="lr=0.1", axis=axis)
        got = [[float(row[name]) for row in rows] for name in ("x", "mean", "low", "high", "max")]
        band = stats.t.interval(0.95, 2, seeds.mean(0), stats.sem(seeds))
        np.testing.assert_allclose(got, [x, seeds.mean(0), *band, seeds.max(0)], atol=0.01)


@pytest.mark.parametrize(
    ("n_seeds", "name", "edges"),
    [(4, "range of 4 seeds", [0, 3]), (5, "95% interval, 5 seeds", [0.037, 3.963])],
)
def test_the_band_is_the_range_of_a_few_seeds_and_the_interval_of_more(n_seeds, name, edges):
    for seed in range(n_seeds):
        write_run(str(seed), seed, 1, [(10, seed)])
    (section,) = make_sections(find_runs(Path("runs"), {"env_steps", "eval/return"}), [])
    plot = make_plots(section)[0]
    assert np.array(plot.curves[0].band[1])[:, -1] == pytest.approx(edges, abs=1e-3)
    assert name.encode() in figures.draw(plot, "", {"flow": "red"})[1]


def test_broken_runs_are_marked_and_never_pooled(undrawn, capsys):
    write_run("done", 0, 50, [(100, 50)])
    with (write_run("killed", 1, curve=[(50, 1), (60, None)]) / "metrics.jsonl").open("ab") as log:
        log.write(b'{"env_steps": 70, "eval/return": NaN}\n{"env_steps": 80, "eval/ret\xe2')
    (write_run("failed", 2, curve=[(50, 2)]) / "failure.json").write_text('{"error": "no room"}')
    (write_run("new", 3) / "metrics.jsonl").unlink()
    (write_run("damaged", 4, 9) / "config.yaml").write_text("job: [")
    Path("runs/refused").mkdir()
    Path("runs/refused/failure.json").write_text('{"error": "Too high.", "overrides": ["lr=9"]}')
    assert report() == {"page": "out/report.html", "finished": 1, "unfinished": 2, "failed": 2}
    (group,) = table("summary")
    assert (group["final_return"], group["unfinished"], group["failed"]) == ("50", "2", "1")
    assert table("runs", run="killed")[0]["last_eval_return"] == "1"
    assert [row["x"] for row in table("curves", run="killed")] == ["50.0", "5.0"]
    assert {row["seeds"] for row in table("curves")} == {"1"}
    printed, page = capsys.readouterr(), Path("out/report.html").read_text()
    for words in ("failed: no room", "refused: Too high. (It was given: lr=9)"):
        assert words in printed.out and words in page
    assert "Left out 'runs/damaged'" in printed.err


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.addresses = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.addresses += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_names_stay_text_and_the_page_stands_alone(capsys):
    env = {"name": "../<b>$\\x$"}
    write_run("<script>", 0, -1, [(1, 1)], env=env, _note="<script>$\\x$</script>")
    write_run("=1+1", 0, -2, [(1, 1)], env=env, _note="@SUM(1)")
    (write_run("\x1b[2J\udcff", env=env) / "failure.json").write_text('{"error": "<iframe>"}')
    report()
    page = Page(Path("out/report.html").read_text())
    assert not page.tags & {"script", "iframe", "b", "link"}
    assert {"<script>", "=1+1", "<script>$\\x$</script>"} <= set(page.texts)
    assert sum(address.startswith("data:image/svg") for address in page.addresses) == 2
    assert all(a.startswith("data:") or Path("out", a).exists() for a in page.addresses)
    (row,) = table("runs", run="'=1+1")
    assert (row["_note"], row["final_return"]) == ("'@SUM(1)", "-2")
    assert "\x1b" not in capsys.readouterr().out
    pdfs = [path.read_bytes() for path in Path("out/figures").glob("*.pdf")]
    assert len(list(Path("out/figures").glob("*.svg"))) == 2
    assert len(pdfs) == 2 and all(pdf.startswith(b"%PDF") and b"Type3" not in pdf for pdf in pdfs)


def test_labels_name_what_tells_a_group_apart():
    write_run("a", policy={"kind": "diffusion", "steps": 20}, a=1, b=1, c=1)
    write_run("b", lr=0.12341, env={"name": "Hopper-v5", "kwargs": {"g": 1}})
    write_run("c", lr=0.12342)
    assert labels() == {
        "diffusion": ["a"],
        "flow, lr=0.12341, g=1": ["b"],
        "flow, lr=0.12342, no g": ["c"],
    }
    (section,) = make_sections(find_runs(Path("runs"), set()), [])
    assert (section.named, section.unnamed) == (["policy.kind", "lr", "env.kwargs.g"], [])


def test_the_best_settings_get_colours_in_numerical_order():
    for rate in (1e-5, 0.001, 2, 3, 4, 5, 6, 10, 20):
        write_run(str(rate), final=-rate, lr=rate)
    (colours,) = figures.choose_colours(make_sections(find_runs(Path("runs"), set()), []))
    assert [float(label[3:]) for label in colours] == [1e-5, 0.001, 2, 3, 4, 5, 6, 10]
    assert len(set(colours.values())) == 8


def test_a_run_whose_settings_changed_on_resume_is_kept_apart():
    write_run("a", 0, 1)
    write_run("b", 1, 1, changes=[{"after_itr": 5, "device": ["cpu", "cuda"]}])
    write_run("c", 2, 1, changes=[{"after_itr": 5, "lr": [0.5, 0.1]}])
    assert labels() == {"no changed_on_resume": ["a", "b"], "changed_on_resume=lr": ["c"]}


def test_a_suites_tasks_have_a_section_each():
    for task in ("Can", "Lift"):
        write_run(task, env={"name": "suite:Arm-v0", "kwargs": {"env_name": task}})
    sections = make_sections(find_runs(Path("runs"), set()), [])
    assert [section.title for section in sections] == ["Arm-v0 Can", "Arm-v0 Lift"]


def test_a_repeated_seed_is_not_counted_twice():
    for name, seed in [("a", 0), ("b", 1), ("c", 0)]:
        write_run(name, seed, 1)
    assert labels() == {"flow": ["a", "b"], "flow (repeat 1)": ["c"]}


def test_the_machine_is_a_setting_in_a_sweep_over_it():
    for number in range(4):
        write_run(str(number), number % 2, 1, n_threads=1 + number // 2)
    assert labels() == {"n_threads=1": ["0", "1"], "n_threads=2": ["2", "3"]}


def test_seeds_may_have_their_own_base_policies():
    for seed in (0, 1):
        write_run(f"f{seed}", seed, 1, base_policy_path=f"/far/base{seed}")
    assert list(labels()) == ["base_policy_path=base0", "base_policy_path=base1"]
    assert labels(["base_policy_path"]) == {"flow": ["f0", "f1"]}


def test_stages_and_tasks_are_kept_apart(undrawn):
    for seed in (0, 1):
        write_run(f"{seed}", seed, 5, job="quickstart", base_policy_path=f"runs/{seed}/pretrain")
        write_run(f"{seed}/pretrain", seed, 3, job="pretrain")
    (write_run("eval", job="eval") / "result.json").write_text('{"return": 7, "success": 0.5}')
    write_run("export", job="export")
    write_run("0/wandb/files")
    Path("runs/linked").symlink_to(FIXTURES / "v1" / "tuned")
    Path("runs/loop").symlink_to(".")
    report()
    found = [(row["section"], row["finished"], row["final_return"]) for row in table("summary")]
    stored = json.loads((FIXTURES / "v1/tuned/result.json").read_text())["final"]["return"]
    assert found == [
        ("Hopper-v5", "2", "5.0"),
        ("Hopper-v5, evaluation", "1", "7"),
        ("Hopper-v5, pretraining", "2", "3.0"),
        ("Obstacle-v0", "1", str(stored)),
    ]
    assert len(table("runs")) == 6


def test_a_real_run_is_reported_without_torch(base):
    shutil.copytree(base, "runs/base", ignore=shutil.ignore_patterns("checkpoint"))
    code = (
        "import sys, policytune as p; p.run('report', sys.argv[1:]); exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, "runs=runs", "logdir=out"], check=True)
    logged = [json.loads(line) for line in (base / "metrics.jsonl").read_text().splitlines()]
    drawn = table("curves", metric="train_loss", axis="itr")
    assert [float(row["mean"]) for row in drawn] == [row["train_loss"] for row in logged]
    assert Path("out/figures/obstacle-v0-pretraining_eval-success_vs_train-seconds.pdf").exists()


def test_mistakes_write_nothing():
    Path("runs").mkdir()
    with pytest.raises(policytune.UserError, match="holds no training or eval run"):
        report()
    write_run("a")
    with pytest.raises(policytune.UserError, match=r"Did you mean policy\.kind"):
        report("pool=[policy.knid]")
    assert not Path("out").exists()


def typed(*overrides, job="finetune"):
    return {"job": job, "overrides": [f"--config-name={job}", *overrides]}


def test_labels_hold_only_what_was_typed():
    write_run("a", noise=1, **typed("lr=0.1"))
    write_run("b", noise=2, lr=0.2, policy={"kind": "diffusion"}, **typed())
    write_run("c", noise=3, lr=0.5, **typed(job="residual"))
    assert labels() == {"finetune, lr=0.1": ["a"], "finetune, lr=0.2": ["b"], "residual": ["c"]}
    (section,) = make_sections(find_runs(Path("runs"), {"env_steps", "eval/return"}), [])
    assert set(section.unnamed) == {"noise", "policy.kind"}


def test_a_chosen_group_is_named_and_not_the_keys_that_it_sets():
    write_run("a", objective={"clip": False}, **typed("objective=kl"))
    write_run("b", objective={"clip": True}, **typed())
    assert labels() == {"objective=kl": ["a"], "objective=default": ["b"]}


def test_runs_that_differ_in_nothing_typed_go_by_their_folders():
    for name, lr in (("old", 0.1), ("new", 0.2)):
        for seed in (0, 1):
            write_run(f"{name}/{seed}", seed, 1, lr=lr, **typed(f"seed={seed}"))
    assert labels() == {"new": ["new/0", "new/1"], "old": ["old/0", "old/1"]}


def test_an_earlier_releases_evaluations_go_by_their_checkpoints():
    for name, noise in (("base", 0.1), ("tuned", 0.02)):
        policy = {"kind": "flow", "noise_std": noise}
        write_run(name, job="eval", checkpoint=f"runs/{name}/checkpoint/best.pt", policy=policy)
    assert list(labels()) == [f"checkpoint={x}/checkpoint/best.pt" for x in ("base", "tuned")]


def test_finetune_and_residual_share_a_plot():
    for job in ("finetune", "residual"):
        write_run(job, 0, 5, [(10, 1)], job=job, base_policy_path="base", note=job)
    (section,) = make_sections(find_runs(Path("runs"), {"env_steps", "eval/return"}), [])
    assert [curve.group.label for curve in make_plots(section)[0].curves] == [
        "finetune",
        "residual",
    ]


def test_a_sweep_over_a_wrappers_argument_is_a_robustness_table(capsys):
    for mass, success in ((10, 0.25), (2, 0.75)):
        env = {"name": "Hopper-v5", "wrappers": [{"_target_": "my.Mass", "kg": mass}]}
        given = typed("checkpoint=a", "env.wrappers=[...]", job="eval")
        folder = write_run(str(mass), checkpoint="a", env=env, **given)
        score = {"return": 1, "return_ci": [0, 2], "success": success, "success_ci": [0.1, 0.9]}
        (folder / "result.json").write_text(json.dumps(score))
    report()
    rows = table("robustness", key="env.wrappers.0.kg", label="checkpoint=a")
    assert [(row["value"], row["success"]) for row in rows] == [("2", "0.75"), ("10", "0.25")]
    assert "25% [10%, 90%]" in capsys.readouterr().out
    assert Path("out/figures/hopper-v5-evaluation_success_vs_env-wrappers-0-kg.pdf").exists()
