"""The `model` section of a DPPO YAML, restated in our keys. Defaults are DPPO's own."""

from typing import Any

from ....util.errors import UserError
from .dppo_file import DPPOFile, Keys

_MODELS = ("DiffusionModel", "DiffusionEval", "PPODiffusion", "GaussianModel", "PPO_Gaussian")
_ACTIVATIONS = ("Mish", "ReLU", "Tanh", "GELU", "ELU")
# Options that change what a diffusion policy does, with the only value we reproduce.
_DIFFUSION_REQUIRES = {
    "denoised_clip_value": 1.0,
    "final_action_clip_value": None,
    "eps_clip_value": None,
    "ddim_discretize": "uniform",
    "learn_eta": False,
    "ft_denoising_steps_d": 0,
    "ft_denoising_steps_t": 0,
}


def network_key(dppo: DPPOFile) -> str:
    return "model.actor" if dppo.written("model.actor") else "model.network"


def architecture_keys(dppo: DPPOFile) -> Keys:
    """Our `policy` and `network` sections."""
    net = network_key(dppo)
    model = dppo.class_name("model._target_", _MODELS)
    gaussian = "Gaussian" in model
    networks = ("Gaussian_MLP",) if gaussian else ("DiffusionMLP", "Unet1D")
    unet = dppo.class_name(f"{net}._target_", networks) == "Unet1D"
    history, horizon = dppo.count("cond_steps", 1), dppo.count("horizon_steps")
    # DPPO repeats these sizes for each class that needs them.
    sizes = {name: dppo.count(name) for name in ("obs_dim", "action_dim", "horizon_steps")}
    for name, size in {**sizes, "cond_dim": sizes["obs_dim"] * history}.items():
        for part in ("model", net, "model.critic"):
            dppo.require(f"{part}.{name}", size)
    policy = {"cond_steps": history, "horizon_steps": horizon}
    if dppo.get("act_steps", None) is not None:
        policy["act_steps"] = dppo.count("act_steps")
    keys = {
        "policy": policy | (_gaussian(dppo, net) if gaussian else _diffusion(dppo, model)),
        "network": _unet(dppo, net) if unet else _mlp(dppo, net, gaussian),
    }
    refuse_unread(dppo, f"{net}.")
    return keys


def refuse_unread(dppo: DPPOFile, prefix: str) -> None:
    for key in dppo.unread():
        if key.startswith(prefix):
            raise UserError(f"{dppo.name}: the key {key} is not supported. Remove it.")


def _diffusion(dppo: DPPOFile, model: str) -> Keys:
    for name, value in _DIFFUSION_REQUIRES.items():
        dppo.require(f"model.{name}", value)
    dppo.skip("model.ddim_steps", "model.eta")  # idle without use_ddim
    policy = {
        "kind": "diffusion",
        "denoising_steps": dppo.get("model.denoising_steps", 100),
        "predict": "noise" if dppo.get("model.predict_epsilon", True) else "x0",
        "ddim_steps": dppo.get("model.ddim_steps") if dppo.get("model.use_ddim", False) else None,
    }
    if policy["ddim_steps"]:
        policy["ddim_spacing"] = "leading"
    if model != "DiffusionModel":  # pretraining never samples, and so says nothing of noise
        policy["noise_clip"] = dppo.get("model.randn_clip_value", 10.0)
    dppo.skip("model.randn_clip_value")
    if policy["ddim_steps"] and dppo.written("model.eta"):
        dppo.class_name("model.eta._target_", ("EtaFixed",))
        policy["ddim_eta"] = dppo.get("model.eta.base_eta", 0.5)
    if (tuned := dppo.get("model.ft_denoising_steps", 0)) or model == "PPODiffusion":
        policy["ft_denoising_steps"] = tuned
    if model == "PPODiffusion":
        noise_std = dppo.get("model.min_sampling_denoising_std", 0.1)
        logprob_std = dppo.get("model.min_logprob_denoising_std", 0.1)
        policy |= {
            "noise_std": noise_std,
            "final_noise_std": None,
            "logprob_std": None if logprob_std == noise_std else logprob_std,
            "shift_clamp": False,
            "gamma_denoising": dppo.get("model.gamma_denoising", 0.99),
            "clip_range_base": dppo.get("model.clip_ploss_coef_base", 1e-3),
            "clip_range_rate": dppo.get("model.clip_ploss_coef_rate", 3.0),
        }
    return policy


def _gaussian(dppo: DPPOFile, net: str) -> Keys:
    dppo.require("model.tanh_output", False)
    dppo.require(f"{net}.tanh_output", True)
    dppo.skip(f"{net}.std_min", f"{net}.std_max")  # they bound only a learned deviation
    dppo.skip(f"{net}.dropout")  # off when acting
    std = dppo.get(f"{net}.fixed_std", None)
    if std is None and dppo.get(f"{net}.residual_style", False):
        raise dppo.refusal(f"{net}.residual_style", "It needs a fixed_std.")
    policy = {
        "kind": "bounded_gaussian",
        "noise_std": std,
        "learn_noise": dppo.get(f"{net}.learn_fixed_std", False) or std is None,
        "state_noise": std is None,
        "noise_clip": dppo.get("model.randn_clip_value", 10.0),
    }
    if policy["learn_noise"]:
        policy["min_noise_std"] = dppo.get(f"{net}.std_min", 0.01)
        policy["max_noise_std"] = dppo.get(f"{net}.std_max", 1.0)
    return policy


def layer_keys(dppo: DPPOFile, part: str, widths: Any = ...) -> Keys:
    """What an actor's MLP and a critic's have in common."""
    widths = dppo.get(f"{part}.mlp_dims", widths)
    if not isinstance(widths, list) or {type(width) for width in widths} != {int}:
        raise dppo.refusal(f"{part}.mlp_dims", "It must list whole numbers.")
    residual = dppo.get(f"{part}.residual_style", False)
    return {
        "width": widths[0],
        "depth": len(widths),
        # DPPO's residual MLP gives every layer the first width, whatever the others are.
        "widths": widths if len(set(widths)) > 1 and not residual else [],
        "residual": residual,
        "activation": _activation(dppo, part),
    }


def _activation(dppo: DPPOFile, part: str) -> str:
    if (name := dppo.get(f"{part}.activation_type", "Mish")) not in _ACTIVATIONS:
        raise dppo.refusal(f"{part}.activation_type", f"Choose from {', '.join(_ACTIVATIONS)}.")
    return str(name).lower()


def _mlp(dppo: DPPOFile, net: str, gaussian: bool) -> Keys:
    dppo.require(f"{net}.out_activation_type", "Identity")
    return {
        "kind": "mlp",
        **layer_keys(dppo, net, [256] * (3 if gaussian else 2)),
        "layer_norm": dppo.get(f"{net}.use_layernorm", False),
        "time_dim": dppo.get(f"{net}.time_dim", 16),
        "cond_dims": dppo.get(f"{net}.cond_mlp_dims", None) or [],
    }


def _unet(dppo: DPPOFile, net: str) -> Keys:
    width, factors = dppo.count(f"{net}.dim", 32), dppo.get(f"{net}.dim_mults", [1, 2, 4, 8])
    if not isinstance(factors, list) or {type(factor) for factor in factors} != {int}:
        raise dppo.refusal(f"{net}.dim_mults", "It must list whole numbers.")
    cond_dims = dppo.get(f"{net}.cond_mlp_dims", None) or []
    return {
        "kind": "unet",
        "time_dim": dppo.get(f"{net}.diffusion_step_embed_dim", 32),
        "channels": [width * factor for factor in factors],
        "kernel_size": dppo.get(f"{net}.kernel_size", 5),
        "n_groups": dppo.get(f"{net}.n_groups", None),
        "norm_eps": dppo.get(f"{net}.groupnorm_eps", 1e-5),
        "activation": _activation(dppo, net),
        "film_scale": dppo.get(f"{net}.cond_predict_scale", False),
        "film_depth": 1 if dppo.get(f"{net}.smaller_encoder", False) or cond_dims else 3,
        "cond_dims": cond_dims,
    }
