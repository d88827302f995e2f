"""The import_dppo job: a DPPO diffusion MLP checkpoint becomes one of ours."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ...model.network.mlp import PlainMLP, ResidualMLP
from ...model.policy.diffusion import DiffusionPolicy
from ...model.spaces import Spaces
from ...util.checkpoint import read_tensors
from ...util.console import say
from ...util.errors import UserError
from ...util.seeding import seeded_init
from ..config.convert import ImportConfig
from ..dataset.npz import read_ranges
from ..env.make import describe_env
from ..job import Job
from ..policy_file import save_policy
from .dppo_config import DPPOConfig


class ImportDPPO(Job):
    cfg: ImportConfig

    def __init__(self, cfg: ImportConfig) -> None:
        super().__init__(cfg)
        dppo = DPPOConfig(Path(str(cfg.dppo_config)).expanduser())
        architecture = dppo.architecture()
        obs_dim, action_dim = dppo.get("obs_dim"), dppo.get("action_dim")
        units = Path(str(cfg.normalization_path)).expanduser()
        ranges = map(torch.from_numpy, read_ranges(units, obs_dim, action_dim, dppo.path))
        spaces = Spaces({"state": [obs_dim]}, [action_dim])
        if cfg.env.name:
            spaces.check_fits(describe_env(cfg.env), f"The policy {cfg.checkpoint}", cfg.env.name)
        with seeded_init(0, "overwritten"):
            self.policy = DiffusionPolicy(spaces, architecture)
        self._set_scaling(*ranges)
        self._load_weights(_find(Path(str(cfg.checkpoint)).expanduser()), dppo)

    def _set_scaling(self, obs_min: Tensor, obs_max: Tensor, low: Tensor, high: Tensor) -> None:
        """DPPO's own formula, with its 1e-6, since the weights were trained under it."""
        scaler = self.policy.encoder.scaler
        scaler.radius.copy_((obs_max - obs_min + 1e-6) / 2)
        scaler.centre.copy_(obs_min + scaler.radius)
        self.policy.action_scaler.fit_range(low, high, constant_radius=1e-6)

    def _load_weights(self, file: Path, dppo: DPPOConfig) -> None:
        content = read_tensors(file)
        weights = content.get("ema") or content.get("model")
        if not isinstance(weights, dict):
            raise UserError(f"{file} holds {list(content)}, but DPPO's have `ema` or `model`.")
        if not any(name.startswith("actor_ft.") for name in weights):
            _load(self.policy.network, weights, "network.", file, dppo.path)
            return
        if self.policy.settings.ft_denoising_steps is None:
            raise UserError(f"{file} is fine-tuned, and {dppo.path} is not its fine-tuning YAML.")
        self.policy.begin_finetuning()
        assert self.policy.tail is not None
        _load(self.policy.network, weights, "actor.", file, dppo.path)
        _load(self.policy.tail, weights, "actor_ft.", file, dppo.path)

    def run(self) -> dict[str, Any]:
        self.create_folder()
        save_policy(self.folder.last, self.policy, self.cfg.env)
        result = {"checkpoint": str(self.folder.last), "finetuned": self.policy.finetuned}
        self.folder.write_result(result)
        say(f"Wrote {self.folder.last}")
        task = [] if self.cfg.env.name else ["task=gym", "env.name=YOUR_ID"]
        self.suggest_next("finetune", *task, base_policy_path=self.folder.path)
        return result


def _find(path: Path) -> Path:
    """A file, or the latest state_N.pt of a DPPO run folder."""
    if not path.is_dir():
        return path
    files = [*path.glob("state_*.pt"), *path.glob("checkpoint/state_*.pt")]
    if not files:
        raise UserError(f"{path} holds no state_N.pt. Set checkpoint to DPPO's file.")
    return max(files, key=lambda file: (len(file.name), file.name))


def _load(network: nn.Module, weights: dict[str, Any], prefix: str, file: Path, yaml: Path) -> None:
    """Strictly: every tensor on either side must find its partner."""
    theirs = {n.removeprefix(prefix): t for n, t in weights.items() if n.startswith(prefix)}
    names = _dppo_names(network)
    advice = "Check that dppo_config is the YAML it was trained with."
    if odd := sorted(theirs.keys() ^ set(names.values())):
        raise UserError(f"{file} and {yaml} disagree on whether {prefix}{odd[0]} exists. {advice}")
    for own, tensor in network.state_dict().items():
        found, name = theirs[names[own]], prefix + names[own]
        if found.shape != tensor.shape:
            raise UserError(
                f"{name} in {file} has shape {list(found.shape)}, but {yaml} describes "
                f"{list(tensor.shape)}. {advice}"
            )
        if not found.isfinite().all():
            raise UserError(f"{name} in {file} holds NaN or infinity. Take an earlier checkpoint.")
        tensor.copy_(found)


def _dppo_names(network: Any) -> dict[str, str]:
    """What DPPO calls each of an MLP denoiser's tensors."""
    modules = {"time.l1": "time_embedding.1", "time.l2": "time_embedding.3"}
    for ours, theirs in (("cond", "cond_mlp"), ("mlp", "mlp_mean")):
        mlp = getattr(network, ours)
        if isinstance(mlp, ResidualMLP):
            layers = ["first", *(f"blocks.{i}" for i in range(len(mlp.blocks))), "last"]
            modules |= {f"{ours}.{name}": f"{theirs}.layers.{i}" for i, name in enumerate(layers)}
        elif isinstance(mlp, PlainMLP):
            for i, name in enumerate([*(f"hidden.{i}" for i in range(len(mlp.hidden))), "last"]):
                modules[f"{ours}.{name}"] = f"{theirs}.moduleList.{i}.linear_1"
                modules[f"{ours}.norms.{i}"] = f"{theirs}.moduleList.{i}.norm_1"
    return {
        name: theirs + name.removeprefix(ours)
        for name in network.state_dict()
        for ours, theirs in modules.items()
        if name.startswith(ours + ".")
    }
