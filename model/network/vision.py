"""Image encoders and their augmentation."""

import inspect
import json
from typing import Any

import torch
from torch import Tensor, nn

from ...util.errors import UserError, first_line
from ...util.imports import import_extra

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def random_shift(images: Tensor, most: int, generator: torch.Generator) -> Tensor:
    """Move each row of [B, To, H, W, C] by up to `most` pixels, repeating the edge.

    A row's frames move together, so that no motion is made up.
    """
    rows, frames, height, width, channels = images.shape
    device = images.device
    shift = torch.randint(-most, most + 1, (2, rows, 1), generator=generator, device=device)
    y = (torch.arange(height, device=device) + shift[0]).clamp(0, height - 1)
    x = (torch.arange(width, device=device) + shift[1]).clamp(0, width - 1)
    pixels = (y[:, :, None] * width + x[:, None, :]).view(rows, 1, -1, 1)
    return images.flatten(2, 3).gather(2, pixels.expand(-1, frames, -1, channels)).view_as(images)


class SmallCNN(nn.Module):
    """Strided convolutions down to at most 6 x 6, flattened so that position survives."""

    def __init__(self, height: int, width: int, channels: int, n_features: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        while max(height, width) > 6 or not layers:
            n_out = min(16 * 2 ** (len(layers) // 2), 64)
            layers += [nn.Conv2d(channels, n_out, 3, stride=2, padding=1), nn.ReLU()]
            height, width, channels = (height + 1) // 2, (width + 1) // 2, n_out
        flat = nn.Linear(height * width * channels, n_features)
        self.layers = nn.Sequential(*layers, nn.Flatten(), flat, nn.LayerNorm(n_features))

    def forward(self, images: Tensor) -> Tensor:
        """[B, C, H, W] in [0, 1] -> [B, n_features]."""
        return self.layers(images - 0.5)


class PretrainedEncoder(nn.Module):
    """A Hugging Face vision model, pooled and projected.

    Given `blueprint`, a saved model config, it is rebuilt without a download. Like every
    policy it stays in eval mode, so its batch statistics and dropout never move a ratio.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, name: str, blueprint: dict[str, Any] | None, height: int, width: int, n_features: int
    ) -> None:
        super().__init__()
        library = import_extra("transformers", "vision")
        try:
            if blueprint is None:
                model = library.AutoModel.from_pretrained(
                    name, use_safetensors=True, trust_remote_code=False
                )
            else:
                config = library.AutoConfig.for_model(**blueprint)
                model = library.AutoModel.from_config(config, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise UserError(
                f"Cannot load encoder.name={name}: {first_line(error)}. Use cnn, or the name or "
                "folder of a vision model with safetensors weights, such as microsoft/resnet-18."
            ) from error
        if model.main_input_name != "pixel_values":
            raise UserError(f"encoder.name={name} is not a vision model.")
        self.model = model.float().eval()
        self.blueprint = json.loads(model.config.to_json_string())
        # Transformers that learned one position per patch can stretch them to our size.
        stretches = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if stretches else {}
        self.register_buffer("mean", torch.tensor(_IMAGENET_MEAN).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(_IMAGENET_STD).view(3, 1, 1))
        with torch.no_grad():
            pooled = self._pooled(torch.zeros(1, 3, height, width)).shape[1]
        self.head = nn.Sequential(nn.Linear(pooled, n_features), nn.LayerNorm(n_features))

    def _pooled(self, images: Tensor) -> Tensor:
        rgb = images[:, :3] if images.shape[1] >= 3 else images[:, :1]  # grey broadcasts
        hidden = self.model((rgb - self.mean) / self.std, **self.options).last_hidden_state
        return hidden.mean((2, 3)) if hidden.ndim == 4 else hidden.mean(1)

    def forward(self, images: Tensor) -> Tensor:
        """[B, C, H, W] in [0, 1] -> [B, n_features]."""
        return self.head(self._pooled(images))
