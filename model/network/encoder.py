"""From a dict of raw observations to one feature vector."""

from typing import Any

import torch
from torch import Tensor, nn

from ..scaling import Scaler
from ..spaces import Spaces, channels_first
from ..transforms import Transforms
from .settings import EncoderSettings
from .vision import PretrainedEncoder, SmallCNN, random_shift

Observations = dict[str, Tensor]  # each [B, To, ...]; float32, or uint8 for images


class Encoded(dict[str, Tensor]):
    """Observations, with the `features` [B, F] that `encoder` has already made of them."""

    encoder: nn.Module
    features: Tensor


class ObservationEncoder(nn.Module):
    """Scales the low-dimensional keys and encodes each camera, frame by frame."""

    def __init__(
        self,
        spaces: Spaces,
        history: int,
        settings: EncoderSettings,
        blueprint: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.spaces, self.shift = spaces, settings.shift
        self.state_keys = [name for name in spaces.obs if name not in spaces.images]
        self.transforms = Transforms(spaces)
        n_state = self.transforms.n_state
        self.scaler = Scaler(n_state)
        self.cameras = nn.ModuleList(
            _camera(spaces.obs[name], settings, blueprint) for name in spaces.images
        )
        self.n_features = history * (n_state + len(spaces.images) * settings.features)

    @property
    def blueprint(self) -> dict[str, Any] | None:
        """What rebuilds a pretrained image encoder offline."""
        return getattr(self.cameras[0], "blueprint", None) if self.cameras else None

    @property
    def learns(self) -> bool:
        return any(parameter.requires_grad for parameter in self.parameters())

    def state(self, obs: Observations) -> Tensor:
        """The low-dimensional keys, transformed but not scaled: [B, To, Do]."""
        return self.transforms.state(obs)

    def observe(self, obs: Observations) -> None:
        """Update the running scaling from a batch."""
        if self.state_keys:
            self.scaler.observe(self.state(obs)[:, -1])

    def forward(self, obs: Observations, augment: torch.Generator | None = None) -> Tensor:
        """[B, F]. Images are shifted at random if `augment` is given."""
        if isinstance(obs, Encoded) and obs.encoder is self:
            return obs.features
        parts = [self.scaler(self.state(obs)).flatten(1)] if self.state_keys else []
        for name, camera in zip(self.spaces.images, self.cameras, strict=True):
            images = obs[name]
            if channels_first(self.spaces.obs[name]):
                images = images.permute(0, 1, 3, 4, 2).contiguous()
            if augment is not None and self.shift:
                images = random_shift(images, self.shift, augment)
            frames = images.flatten(0, 1).permute(0, 3, 1, 2).float() / 255  # [B * To, C, H, W]
            parts.append(camera(frames).reshape(images.shape[0], -1))
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


def _camera(
    shape: list[int], settings: EncoderSettings, blueprint: dict[str, Any] | None
) -> nn.Module:
    height, width, channels = (*shape[1:], shape[0]) if channels_first(shape) else shape
    if settings.name == "cnn":
        return SmallCNN(height, width, channels, settings.features)
    return PretrainedEncoder(settings.name, blueprint, height, width, settings.features)
