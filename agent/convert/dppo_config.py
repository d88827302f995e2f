"""DPPO's YAML files: reading one safely, and restating its policy in our keys."""

import ast
import operator
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from ...model.settings import Architecture
from ...util.errors import UserError, first_line
from ...util.schema import parse

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
}
# DPPO options that change what a policy does, with the only value we reproduce.
_MODEL_REQUIRES = {
    "denoised_clip_value": 1.0,
    "final_action_clip_value": None,
    "eps_clip_value": None,
    "learn_eta": False,
}
_NETWORK_REQUIRES = {"out_activation_type": "Identity"}


class DPPOConfig:
    """Keys are resolved only when read, so that paths into DPPO's environment do not matter."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            loaded = OmegaConf.load(path)
        except (OSError, ValueError, YAMLError, OmegaConfBaseException) as error:
            raise UserError(f"Cannot read dppo_config={path}: {first_line(error)}.") from error
        if not isinstance(loaded, DictConfig) or "model" not in loaded:
            raise UserError(f"{path} has no `model` section. Give the YAML that DPPO trained with.")
        self._root = loaded

    def get(self, name: str, default: Any = ...) -> Any:
        node: Any = OmegaConf.to_container(self._root)
        for part in name.split("."):
            node = node.get(part, ...) if isinstance(node, dict) else ...
        if node is ... and default is ...:
            raise UserError(f"{self.path} lacks {name}. Give the YAML that DPPO trained with.")
        return default if node is ... else self._resolved(node, name)

    def _resolved(self, value: Any, name: str) -> Any:
        """`${key}` and `${eval:'arithmetic'}`, and no other interpolation."""
        if isinstance(value, list):
            return [self._resolved(item, name) for item in value]
        if not isinstance(value, str) or "${" not in value:
            return value
        try:
            if whole := re.fullmatch(r"\$\{([\w.]+)\}", value):
                return self.get(whole[1])
            text = re.sub(r"\$\{([\w.]+)\}", lambda found: str(self.get(found[1])), value)
            if formula := re.fullmatch(r"\$\{eval:\s*['\"]?(.*?)['\"]?\}", text):
                return _arithmetic(ast.parse(formula[1].strip(), mode="eval").body)
        except (SyntaxError, TypeError, KeyError, ZeroDivisionError, RecursionError):
            pass
        raise UserError(f"{self.path}: cannot work out {name}={value}. Write its value there.")

    def architecture(self) -> Architecture:
        net = "model.actor" if self.get("model.actor", None) else "model.network"
        kind = str(self.get(f"{net}._target_")).rpartition(".")[2]
        if kind != "DiffusionMLP":
            raise UserError(f"{self.path} describes a {kind}. import_dppo reads DiffusionMLP only.")
        for section, requirements in (("model", _MODEL_REQUIRES), (net, _NETWORK_REQUIRES)):
            for name, value in requirements.items():
                if (found := self.get(f"{section}.{name}", value)) != value:
                    raise UserError(
                        f"{self.path} has {section}.{name}={found}. import_dppo reads only {value}."
                    )
        widths = self.get(f"{net}.mlp_dims", [256, 256])
        if not isinstance(widths, list) or len(set(map(str, widths))) != 1:
            raise UserError(f"{self.path}: {net}.mlp_dims={widths} must be equal widths.")
        network = {
            "kind": "mlp",
            "width": widths[0],
            "depth": len(widths),
            "time_dim": self.get(f"{net}.time_dim", 16),
            "residual": self.get(f"{net}.residual_style", False),
            "activation": str(self.get(f"{net}.activation_type", "Mish")).lower(),
            "layer_norm": self.get(f"{net}.use_layernorm", False),
            "cond_dims": self.get(f"{net}.cond_mlp_dims", None) or [],
        }
        try:
            return parse(Architecture, {"policy": self._policy(), "network": network})
        except UserError as error:
            raise UserError(f"{self.path} does not translate: {error}") from error

    def _policy(self) -> dict[str, Any]:
        policy = {
            "kind": "diffusion",
            "cond_steps": self.get("cond_steps", 1),
            "horizon_steps": self.get("horizon_steps"),
            "act_steps": self.get("act_steps", None),
            "denoising_steps": self.get("model.denoising_steps"),
            "predict": "noise" if self.get("model.predict_epsilon", True) else "x0",
            "ddim_steps": self.get("model.ddim_steps")
            if self.get("model.use_ddim", False)
            else None,
            "ddim_eta": self.get("model.eta.base_eta", 1.0),
            "noise_clip": self.get("model.randn_clip_value", 3.0),
        }
        if tuned_steps := self.get("model.ft_denoising_steps", None):  # a fine-tuning config
            sampling = self.get("model.min_sampling_denoising_std", 0.1)
            scoring = self.get("model.min_logprob_denoising_std", 0.1)
            policy |= {
                "ft_denoising_steps": tuned_steps,
                "noise_std": sampling,
                "logprob_std": None if scoring == sampling else scoring,
                "shift_clamp": False,
                "gamma_denoising": self.get("model.gamma_denoising", 0.99),
                "clip_range_base": self.get("model.clip_ploss_coef_base", 1e-3),
                "clip_range_rate": self.get("model.clip_ploss_coef_rate", 3.0),
            }
        return policy


def _arithmetic(node: ast.expr) -> Any:
    if isinstance(node, ast.Constant) and type(node.value) in (int, float):
        return node.value
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_arithmetic(node.left), _arithmetic(node.right))
    raise TypeError("not arithmetic")
