"""From the simulator's observation to the dataset's keys."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np

from ...model.expressions import Part
from ...model.spaces import Spaces, channels_first
from ...util.errors import UserError, suggest
from .arrays import Array, library, to_device
from .obs_map import ImageRule, parse_obs_map
from .observations import checked_image
from .render import render_frame
from .spaces import ObservationReader, describe

RENDER = "render"
_FLIPS = {None: (), "vertical": (0,), "horizontal": (1,), "both": (0, 1)}

Camera = Callable[[], np.ndarray]


def cameras_of(env: gymnasium.Env[Any, Any]) -> dict[str, Camera]:
    """The images that an environment renders only on request."""
    own = env.get_wrapper_attr("cameras") if env.has_wrapper_attr("cameras") else {}
    # Some simulators have other things by this name.
    own = own if isinstance(own, dict) and all(map(callable, own.values())) else {}
    return {**own, RENDER: functools.partial(render_frame, env)}


def needs_render(obs_map: dict[str, Any]) -> bool:
    return any(_whole_key(rule) == RENDER for rule in parse_obs_map(obs_map).values())


class KeyMap:
    """Without an `obs_map`, every observation key and camera passes under its own name."""

    def __init__(
        self, obs_map: dict[str, Any], space: gymnasium.Space[Any], cameras: dict[str, Camera]
    ) -> None:
        self._reader = ObservationReader(space)
        self._cameras = {name: f for name, f in cameras.items() if name not in self._reader.leaves}
        names = [*self._reader.leaves, *(name for name in self._cameras if name != RENDER)]
        self._rules = parse_obs_map(obs_map) or {name: [Part(name)] for name in names}
        self.keys = list(self._rules)
        # The keys that must be rendered.
        self.drawn = {
            name for name, rule in self._rules.items() if _whole_key(rule) in self._cameras
        }

    def read(self, observation: Any, name: str) -> np.ndarray:
        rule = self._rules[name]
        if isinstance(rule, ImageRule):
            return _edit(self._fetch(observation, rule.camera), rule)
        if source := _whole_key(rule):
            return self._fetch(observation, source)
        parts = [self._fetch(observation, part.key).ravel()[part.span] for part in rule]
        return np.concatenate(parts, dtype=np.float32)

    def read_batch(self, batch: Any, name: str) -> Array:
        """`read` for a vector environment's observation: [N, ...]. Tensors stay where they are."""
        rule = self._rules[name]
        if isinstance(rule, ImageRule):
            images = self._reader.read_batch(batch, rule.camera)
            if isinstance(images, np.ndarray):
                return np.array([_edit(image, rule) for image in images])
            return _edit_tensors(images, rule)
        arrays = [self._reader.read_batch(batch, part.key) for part in rule]
        if _whole_key(rule) and arrays[0].ndim > 1:
            return arrays[0]
        parts = [a.reshape(len(a), -1)[:, part.span] for a, part in zip(arrays, rule, strict=True)]
        return library(parts[0]).concatenate(parts, 1)

    def _fetch(self, observation: Any, source: str) -> np.ndarray:
        if source in self._cameras:
            return checked_image(self._cameras[source](), source)
        return self._reader.read(observation, source)

    def describe(self, action_space: Any) -> Spaces:
        """Checks every rule. Cameras are tried, so their environment must have been reset."""
        raw = describe(self._reader, action_space)
        numbers = {name: shape for name, shape in raw.obs.items() if name not in raw.images}
        obs, images = {}, []
        one_hot: dict[str, list[list[int]]] = {}
        for name, rule in self._rules.items():
            where, source = f"env.obs_map.{name}", _whole_key(rule)
            if source and source not in (known := [*raw.obs, *self._cameras]):
                raise UserError(
                    f"{where} names {source!r}, which the simulator does not give. "
                    f"{suggest(source, known)}"
                )
            if source and source not in numbers:
                shape = raw.obs.get(source) or list(self._fetch(None, source).shape)
                if len(shape) != 3:
                    raise UserError(f"The camera {source!r} gave shape {shape}, not [H, W, C].")
                obs[name] = _edited_shape(shape, rule, where)
                images.append(name)
            elif isinstance(rule, ImageRule):
                raise UserError(
                    f"{where}: {source!r} is not a uint8 image [H, W, C]. Give numbers as "
                    "key or [key, key[2:4]], or convert it with env.wrappers."
                )
            elif source:
                obs[name] = raw.obs[source]
                one_hot |= {name: raw.one_hot[source]} if source in raw.one_hot else {}
            elif cameras := [
                part.key for part in rule if part.key in (*raw.images, *self._cameras)
            ]:
                raise UserError(f"{where} cuts or joins {cameras[0]!r}, an image. Map it alone.")
            else:
                obs[name] = [sum(part.size(numbers, where) for part in rule)]
        return replace(raw, obs=obs, images=images, one_hot=one_hot)


def _whole_key(rule: ImageRule | list[Part]) -> str | None:
    """The one key that a rule takes whole, if that is all it takes."""
    if isinstance(rule, ImageRule):
        return rule.camera
    return rule[0].key if rule == [Part(rule[0].key)] else None


def _edit_tensors(images: Array, rule: ImageRule) -> Array:
    """`_edit` for a tensor of N images. A resized value may differ from Pillow's by 1."""
    if channels_first(images.shape[1:]):
        images = images.permute(0, 2, 3, 1)
    images = images.flip([axis + 1 for axis in _FLIPS[rule.flip]])
    if rule.crop:
        top, left, height, width = rule.crop
        images = images[:, top : top + height, left : left + width]
    if rule.resize and list(images.shape[1:3]) != rule.resize:
        sizes = zip(images.shape[1:3], rule.resize, strict=True)
        down, across = (to_device(_box_weights(*size), images.device) for size in sizes)
        resized = library(images).einsum("yh,nhwc,xw->nyxc", down, images.float(), across)
        images = resized.round().to(images.dtype)
    return images.contiguous()


@functools.cache
def _box_weights(old: int, new: int) -> np.ndarray:
    """[new, old]: what each pixel counts for in Pillow's resizing."""
    from PIL import Image

    identity = Image.fromarray(np.eye(old, dtype=np.float32))
    return np.array(identity.resize((old, new), Image.Resampling.BOX))


def _edit(image: np.ndarray, rule: ImageRule) -> np.ndarray:
    """[H, W, C] or [C, H, W] -> [H, W, C]."""
    if channels_first(image.shape):
        image = image.transpose(1, 2, 0)
    image = np.flip(image, _FLIPS[rule.flip])
    if rule.crop:
        top, left, height, width = rule.crop
        image = image[top : top + height, left : left + width]
    if rule.resize and list(image.shape[:2]) != rule.resize:
        from PIL import Image

        # One channel at a time, since Pillow would take a fourth for transparency.
        size, planes = (rule.resize[1], rule.resize[0]), image.transpose(2, 0, 1)
        resized = [Image.fromarray(plane).resize(size, Image.Resampling.BOX) for plane in planes]
        image = np.stack([np.asarray(plane) for plane in resized], 2)
    return np.ascontiguousarray(image)


def _edited_shape(shape: list[int], rule: ImageRule | list[Part], where: str) -> list[int]:
    if not isinstance(rule, ImageRule):
        return shape
    height, width, channels = (*shape[1:], shape[0]) if channels_first(shape) else shape
    top, left, *size = rule.crop or [0, 0, height, width]
    if top + size[0] > height or left + size[1] > width:
        raise UserError(
            f"{where}.crop={rule.crop} reaches outside the image, which is {height} high and "
            f"{width} wide. Give [top, left, height, width] within it."
        )
    return [*(rule.resize or size), channels]
