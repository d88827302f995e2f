"""From settings to a policy, and from a policy to plain values and back."""

from dataclasses import asdict
from typing import Any

from ...util.errors import UserError
from ...util.imports import import_class
from ...util.schema import parse
from ..imported.frozen import Frozen
from ..imported.policy import ImportedPolicy
from ..settings import Architecture
from ..spaces import Spaces
from .base import Policy
from .bounded import BoundedGaussianPolicy
from .categorical import CategoricalPolicy
from .diffusion import DiffusionPolicy
from .flow import FlowPolicy
from .gaussian import FullGaussianPolicy, GaussianPolicy
from .mixture import MixturePolicy
from .settings import GaussianSettings, ImportedSettings, as_stored

_KINDS: dict[str, type[Policy]] = {
    "diffusion": DiffusionPolicy,
    "flow": FlowPolicy,
    "gaussian": GaussianPolicy,
    "bounded_gaussian": BoundedGaussianPolicy,
    "gmm": MixturePolicy,
    "categorical": CategoricalPolicy,
}


def build_policy(
    spaces: Spaces, architecture: Architecture, blueprint: dict[str, Any] | None = None
) -> Policy:
    settings = architecture.policy
    if isinstance(settings, ImportedSettings):
        raise UserError(f"Only `policytune import_policy` makes a policy of kind {settings.kind}.")
    kind = _KINDS.get(settings.kind) or import_class(settings.kind, Policy, "policy.kind")
    if isinstance(settings, GaussianSettings) and settings.covariance == "full":
        kind = FullGaussianPolicy
    # A job's config is an Architecture with more keys, which a policy must not carry.
    architecture = Architecture(settings, architecture.network, architecture.encoder)
    # Eval mode for good: dropout or batch statistics would move the first ratio off 1.
    return kind(spaces, architecture, blueprint).eval()


def pack_policy(policy: Policy) -> dict[str, Any]:
    return {
        "spaces": asdict(policy.spaces),
        "architecture": asdict(policy.architecture),
        "encoder_blueprint": policy.encoder.blueprint,
        "finetuned": policy.finetuned,
        "weights": {name: tensor.cpu() for name, tensor in policy.state_dict().items()},
        **({"imported": policy.frozen.pack()} if isinstance(policy, ImportedPolicy) else {}),
    }


def unpack_policy(packed: dict[str, Any], architecture: Architecture | None = None) -> Policy:
    """Rebuild strictly. `architecture` may change the keys that the weights do not fix."""
    if architecture is None:
        stored = packed["architecture"]
        architecture = parse(Architecture, {**stored, "policy": as_stored(stored["policy"])})
    spaces = Spaces(**packed["spaces"])
    if "imported" in packed:
        architecture = Architecture(architecture.policy, architecture.network, architecture.encoder)
        policy: Policy = ImportedPolicy(spaces, architecture, Frozen(**packed["imported"])).eval()
    else:
        policy = build_policy(spaces, architecture, packed["encoder_blueprint"])
    if packed["finetuned"]:
        policy.begin_finetuning()
    policy.load_state_dict(packed["weights"])
    return policy
