"""A subclass inherits its parent's defaults, and a sampler starts where its input is noise."""

import shutil
from dataclasses import asdict

import pytest
import torch
import yaml

import policytune
from policytune.agent.policies.policy_file import read_policy
from policytune.model.policy.diffusion import DiffusionPolicy
from policytune.model.policy.flow import FlowPolicy
from policytune.model.policy.mixture import MixturePolicy
from policytune.model.policy.noise_schedule import alphas_cumprod, sampler_steps

from .helpers import FIXTURES

V1 = FIXTURES / "v1"


class MyDiffusion(DiffusionPolicy):
    pass


class MyFlow(FlowPolicy):
    pass


class MyMixture(MixturePolicy):
    pass


def edited(file, **policy):
    content = torch.load(file, weights_only=True)
    content["policy"]["architecture"]["policy"].update(policy)
    torch.save(content, "edited.pt")
    return "edited.pt"


def settings(job, *keys):
    cfg = policytune.load_config(job, keys)
    return asdict(cfg.train) | asdict(cfg.objective) | {"noise_std": cfg.policy.noise_std}


@pytest.mark.parametrize("job", ["finetune", "appo", "inspect"])
def test_a_subclass_is_fine_tuned_as_its_parent_is(job):
    file = V1 / "base" / "checkpoint" / "best.pt"
    key = "checkpoint" if job == "inspect" else "base_policy_path"
    mine = f"{key}={edited(file, kind=f'{__name__}.MyDiffusion')}"
    got = settings(job, mine)
    assert got == settings(job, f"{key}={file}")
    assert (got["clip_range"], got["decisions_per_chunk"], got["noise_std"]) == ("auto", 2, "auto")
    typed = settings(job, mine, "objective.clip_range=0.2", "train.decisions_per_chunk=null")
    assert (typed["clip_range"], typed["decisions_per_chunk"]) == (0.2, None)


@pytest.mark.parametrize(
    ("job", "kind", "name"),
    [
        ("quickstart", "diffusion", "MyDiffusion"),
        ("quickstart", "flow", "MyFlow"),
        ("appo", "gmm", "MyMixture"),
    ],
)
def test_so_it_is_without_a_checkpoint(job, kind, name):
    mine = settings(job, "task=walker2d", f"policy.kind={__name__}.{name}")
    assert mine == settings(job, "task=walker2d", f"policy={kind}")


@pytest.mark.parametrize("predicts_x0", [False, True])
@pytest.mark.parametrize("n_steps", [10, 20, 100])
def test_every_ddim_sampler_starts_at_noise(n_steps, predicts_x0):
    for n_sampled in range(1, n_steps + 1):
        times = [step.time for step in sampler_steps(n_steps, n_sampled, 0.0, predicts_x0)]
        assert len(times) == n_sampled and times == sorted(set(times), reverse=True)
        assert alphas_cumprod(n_steps)[times[0]] < 0.03 and times[-1] >= 0


@pytest.mark.parametrize("predicts_x0", [False, True])
@pytest.mark.parametrize("n_sampled", [1, 2, 11])
@pytest.mark.parametrize(("error", "most_bias"), [(0, 0.01), (0.02, 0.15)])
def test_few_ddim_steps_reach_the_data(n_sampled, predicts_x0, error, most_bias):
    """The network is the best one for actions of 0.5 +- 0.1, but for its `error`."""
    x = torch.randn(4000, generator=torch.Generator().manual_seed(0))
    for step in sampler_steps(20, n_sampled, 0.0, predicts_x0):
        share = alphas_cumprod(20)[step.time]
        noise = (1 - share) ** 0.5 * (x - share**0.5 * 0.5) / (share * 0.01 + 1 - share)
        output = (x - (1 - share) ** 0.5 * noise) / share**0.5 if predicts_x0 else noise
        x0 = (step.x0_from_x * x + step.x0_from_output * (output + error)).clamp(-1, 1)
        x = step.mean_from_x0 * x0 + step.mean_from_x * x
    assert abs(x.mean() - 0.5) < most_bias and x.std() < 0.11


def test_a_stored_ddim_sampler_keeps_its_times():
    file = edited(V1 / "base" / "checkpoint" / "best.pt", ddim_steps=2, denoising_steps=20)

    def times(*keys):
        cfg = policytune.load_config("eval", [f"checkpoint={file}", *keys])
        return [step.time for step in read_policy(file, cfg).eval_steps]

    assert [step.time for step in read_policy(file).eval_steps] == [10, 0]
    assert times() == times("policy.ddim_steps=2") == [10, 0]
    assert times("policy.ddim_steps=3") == [17, 11, 5]


def test_a_stored_ddim_run_resumes_with_its_times(tmp_path):
    file = shutil.copytree(V1 / "tuned", tmp_path / "run") / "config.yaml"
    record = yaml.safe_load(file.read_text())
    record["policy"].update(ddim_steps=2, ft_denoising_steps=2)
    file.write_text(yaml.safe_dump(record))
    assert policytune.load_config("finetune", ["resume=run"]).policy.ddim_spacing == "leading"
