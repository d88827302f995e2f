"""A policy's three groups of config keys, which must fit together."""

from dataclasses import dataclass

from ..util.errors import UserError
from ..util.schema import section
from .network.settings import (
    EncoderSettings,
    MLPSettings,
    NetworkSettings,
    UNetSettings,
    network_schema,
)
from .policy.settings import DiffusionSettings, PolicySettings, policy_schema


@dataclass(frozen=True)
class Architecture:
    """With its spaces, all it takes to rebuild a policy."""

    policy: PolicySettings = section(DiffusionSettings, policy_schema)
    network: NetworkSettings = section(MLPSettings, network_schema)
    encoder: EncoderSettings = section(EncoderSettings)

    def check(self, prefix: str) -> None:
        policy, network = self.policy, self.network
        if not (isinstance(network, MLPSettings) or policy.denoises):
            raise UserError(
                f"network={network.kind} denoises a chunk, which policy={policy.kind} does not do. "
                "Use network=mlp, or a diffusion or flow policy."
            )
        if isinstance(network, UNetSettings):
            if policy.horizon_steps % (factor := 2 ** (len(network.channels) - 1)):
                raise UserError(
                    f"network.channels={network.channels} halves the chunk at each level, so "
                    f"policy.horizon_steps={policy.horizon_steps} must be a multiple of {factor}."
                )
        elif isinstance(network, MLPSettings) and network.cond_dims and not policy.denoises:
            raise UserError(f"network.cond_dims is for denoisers, not policy={policy.kind}.")
