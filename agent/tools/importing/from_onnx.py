"""An ONNX file: which observation each input takes, and in what form."""

import json
import math
from pathlib import Path
from typing import Any

from torch import Tensor

from ....model.imported.onnx import open_session, run_session
from ....model.network.encoder import Observations
from ....model.spaces import Spaces, channels_first
from ....util.errors import UserError, first_line, raise_if_out_of_memory
from ....util.imports import import_extra
from ...jobs.tool_configs import ImportPolicyConfig
from .found import Found, Sampling, as_tensor, match_keys, wrong_shape

_NOISE = "noise"
_DTYPES = {"float": "float32", "double": "float64"}  # the rest have NumPy's names

Shape = list[int | None]  # of one row; None for an open size


def read_onnx(path: Path, cfg: ImportPolicyConfig, task: Spaces | None) -> Found:
    onnx = import_extra("onnx", "onnx")
    try:
        session = open_session(str(path))
        graph = onnx.load(path).SerializeToString()  # with any weights that lie in other files
    except UserError:
        raise
    except Exception as error:  # each library has types of its own
        raise_if_out_of_memory(error, path)
        raise UserError(
            f"Cannot load {path}: {first_line(error)}. Give a whole ONNX file of under 2 GB."
        ) from error
    ports = {port.name: port for port in session.get_inputs()}
    shapes: dict[str, Shape] = {
        name: [size if isinstance(size, int) else None for size in port.shape[1:]]
        for name, port in ports.items()
    }
    types = {name: port.type.removeprefix("tensor(").rstrip(")") for name, port in ports.items()}
    seen = [name for name in ports if name != _NOISE]
    if not seen or not all(shapes.values()):
        raise UserError(
            f"Each input of {path} must begin with a batch axis, and they have shapes "
            f"{ {name: port.shape for name, port in ports.items()} }. Export it with a batch."
        )
    task = task or _own_spaces({name: shapes[name] for name in seen}, path)
    keys = match_keys(seen, cfg, task, lambda key: [key, f"obs.{key}", f"obs_{key}"])
    histories = [shapes[name][0] for name in seen if len(shapes[name]) > len(task.obs[keys[name]])]
    cond_steps = cfg.policy.cond_steps or next(filter(None, histories), 1)
    inputs = {}
    for name in ports:
        port = {"key": keys.get(name), "shape": shapes[name], "transpose": False, "divide": 1}
        inputs[name] = {**port, "dtype": _DTYPES.get(types[name], types[name])}
        if name != _NOISE:
            _fit(inputs[name], name, cond_steps, cfg, task)
        elif None in shapes[name]:
            raise UserError(f"The noise input of {path} needs fixed sizes, after the batch's.")
    sizes = [port.shape[0] for port in ports.values() if isinstance(port.shape[0], int)]
    outputs = [port.name for port in session.get_outputs()]
    output = next((name for name in outputs if "action" in name.lower()), outputs[0])
    about = {"inputs": inputs, "output": output, "batch_size": sizes[0] if sizes else None}

    def original(obs: Observations, sampling: Sampling) -> Tensor:
        with sampling as noise:
            return run_session(session, about, obs, *noise)

    return Found(
        path.name,
        about,
        {"graph": as_tensor(graph)},
        task.select(list(keys.values()), ""),
        cond_steps,
        original,
        "ONNX Runtime on the file",
        _exported_act_steps(path),
    )


def _own_spaces(shapes: dict[str, Shape], path: Path) -> Spaces:
    """With no task: [Do] and an image are one step, and a further first axis is the history."""
    obs, images = {}, []
    for name, shape in shapes.items():
        if None in shape:
            raise UserError(f"{path} leaves a size of {name!r} open. Add a task, which settles it.")
        is_image = len(shape) > 2
        lone = len(shapes) == 1 and not name.startswith("obs.")
        key = ("image" if is_image else "state") if lone else name.removeprefix("obs.")
        obs[key] = [int(size or 0) for size in shape[-3 if is_image else -1 :]]
        images += [key] if is_image else []
    return Spaces(obs, [], images)


def _fit(
    port: dict[str, Any], name: str, cond_steps: int, cfg: ImportPolicyConfig, task: Spaces
) -> None:
    """Fill in how the task's observation [To, ...] becomes the input, or refuse it."""
    key, wanted = port["key"], port["shape"]
    step, is_image = task.obs[key], key in task.images
    layouts = [step, step[2:] + step[:2]] if is_image and not channels_first(step) else [step]
    for transpose, layout in enumerate(layouts):
        forms = [[cond_steps, *layout]]
        if channels_first(layout) if is_image else cond_steps > 1:  # the history, end to end
            forms.append([cond_steps * layout[0], *layout[1:]])
        forms += [layout] if cond_steps == 1 else []
        forms += [] if is_image else [[cond_steps * math.prod(layout)]]
        if fitting := [form for form in forms if _agree(wanted, form)]:
            port.update(shape=fitting[0], transpose=bool(transpose))
            break
    else:
        fix = " If it takes several steps at once, set policy.cond_steps."
        raise wrong_shape(cfg, name, wanted, key, task, fix)
    if is_image and port["dtype"] != "uint8":
        if cfg.image_max is None:
            raise UserError(
                f"{cfg.checkpoint} takes the image {name!r} as {port['dtype']}, and does not say "
                "in what units. Add image_max=1 if white is 1, or image_max=255."
            )
        port["divide"] = 255 / cfg.image_max


def _agree(wanted: Shape, shape: list[int]) -> bool:
    pairs = zip(wanted, shape, strict=False)
    return len(wanted) == len(shape) and all(size in (None, has) for size, has in pairs)


def _exported_act_steps(path: Path) -> int | None:
    """From the policy.json that `export` writes beside its graph."""
    try:
        about = json.loads(path.with_name("policy.json").read_bytes())
        return int(about["act_steps"]) if about["file"] == path.name else None
    except (OSError, ValueError, KeyError, TypeError):
        return None
