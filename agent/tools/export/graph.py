"""A policy as one traced function of raw observations and noise, for any batch size."""

import io
from contextlib import redirect_stderr, suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ....model.imported.onnx import OnnxModel
from ....model.imported.policy import imported_models
from ....model.network.mlp import ResidualMLP
from ....model.network.settings import NETWORK_SETTINGS
from ....model.policy.settings import POLICY_SETTINGS
from ....model.residual import ResidualPolicy
from ....util.errors import UserError, first_line
from ...policies.deploy import uses_noise
from ...policies.policy_file import StoredPolicy


class Port(NamedTuple):
    """An input or the output of the graph."""

    name: str
    dtype: str
    shape: list[int]  # of one row
    key: str | None = None  # the observation that it takes

    def describe(self) -> dict[str, Any]:
        key = {"key": self.key} if self.key is not None else {}
        return {"name": self.name, **key, "dtype": self.dtype, "shape": ["batch", *self.shape]}


class Planner(nn.Module):
    """What `LoadedPolicy.plan` computes. It takes `policy` over, which can then only act."""

    low: Tensor | None
    high: Tensor | None

    def __init__(self, policy: StoredPolicy) -> None:
        super().__init__()
        self.policy, spaces = policy.requires_grad_(False), policy.spaces
        frozen = imported_models(policy)
        self.name = frozen[0].name if frozen else policy.settings.kind
        base = policy.base if isinstance(policy, ResidualPolicy) else policy
        network = base.architecture.network.kind
        self._is_all_ours = base.settings.kind in POLICY_SETTINGS and network in NETWORK_SETTINGS
        self.imported = nn.ModuleList(each.model for each in frozen)  # so that tracing finds them
        if any(isinstance(model, OnnxModel) for model in self.imported):
            raise UserError(
                f"This policy runs {self.name} in ONNX Runtime, which torch cannot trace. Deploy "
                "it with policytune.load_policy, or import the torch module behind that file."
            )
        self.inputs = [_observation_port(policy, key) for key in spaces.obs]
        if uses_noise(policy):
            self.inputs.append(Port("noise", "float32", list(policy.noise_shape)))
        dtype = "int64" if policy.settings.discrete else "float32"
        self.output = Port("actions", dtype, [policy.settings.horizon_steps, spaces.action_dim])
        for name, bound in (("low", spaces.action_low), ("high", spaces.action_high)):
            self.register_buffer(name, None if bound is None else torch.tensor(bound).float())
        for module in policy.modules():
            if isinstance(module, ResidualMLP):
                module.freeze()

    def forward(self, *inputs: Tensor) -> Tensor:
        policy = self.policy
        obs = dict(zip(policy.spaces.obs, inputs, strict=False))
        noise: Any = inputs[-1] if len(inputs) > len(obs) else None
        for key in obs.keys() & policy.spaces.one_hot:
            hot = [
                obs[key][..., i, None] == torch.arange(first, first + n)
                for i, (first, n) in enumerate(policy.spaces.one_hot[key])
            ]
            obs[key] = torch.cat([part.float() for part in hot], -1)
        chunks = policy.plan(obs, noise)
        return chunks if self.low is None else chunks.clamp(self.low, self.high)

    def sample_inputs(self, rows: int) -> tuple[Tensor, ...]:
        """Random inputs, the same on each call."""
        generator, inputs = torch.Generator().manual_seed(rows), []
        for port in self.inputs:
            shape = (rows, *port.shape)
            if port.dtype == "uint8":
                inputs.append(torch.randint(256, shape, generator=generator, dtype=torch.uint8))
            elif port.dtype == "int64":
                first, count = torch.tensor(self.policy.spaces.one_hot[str(port.key)]).T
                inputs.append(first + (torch.rand(shape, generator=generator) * count).long())
            else:
                inputs.append(torch.randn(shape, generator=generator))
        return tuple(inputs)

    def trace(self) -> torch.export.ExportedProgram:
        batch = {0: torch.export.Dim("batch", min=1, max=2**31)}  # torch 2.6 needs a maximum
        example = self.sample_inputs(2)  # torch would take a batch of one for a constant
        export = partial(
            torch.export.export, self, example, dynamic_shapes=((batch,) * len(example),)
        )
        if self._is_all_ours:
            return export(strict=False)
        with suppress(Exception), redirect_stderr(io.StringIO()):  # it prints a failed graph
            return export(strict=False)
        try:  # only strict tracing keeps `len(tensor)` open, which a user's policy may well call
            return export(strict=True)
        except Exception as error:
            raise UserError(
                f"torch.export cannot trace {self.name}: {first_line(error)}. Acting must not "
                "branch in Python on a tensor's values or on the batch size; use torch.where, or "
                "deploy it with policytune.load_policy."
            ) from error


def _observation_port(policy: StoredPolicy, key: str) -> Port:
    spaces = policy.spaces
    dtype, shape = "uint8" if key in spaces.images else "float32", spaces.obs[key]
    if key in spaces.one_hot:
        dtype, shape = "int64", [len(spaces.one_hot[key])]
    # The prefix keeps an observation called "noise" apart from ours.
    return Port(f"obs.{key}", dtype, [policy.settings.cond_steps, *shape], key)
