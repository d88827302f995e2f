"""Values written back as Hydra overrides, for the commands that we suggest."""

import json
import re
from dataclasses import asdict
from typing import Any

import yaml

from ...cfg import CONFIG_FOLDER, shipped_options
from ..env.config import TASK_KEYS, EnvConfig

_KEYWORDS = ("null", "true", "false", "inf", "nan")  # unquoted, Hydra does not read them as text


def as_override(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{name}:{as_override(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(as_override, value)) + "]"
    if isinstance(value, float):
        return str(value)  # Hydra reads `inf`, and not JSON's `Infinity`
    if not isinstance(value, str):
        return json.dumps(value)
    if re.fullmatch(r"[A-Za-z_/][\w/.:-]*", value, re.ASCII) and value.lower() not in _KEYWORDS:
        return value
    return in_quotes(re.sub(r"(\\*)\$\{", r"\1\1\\${", value))


def in_quotes(text: str) -> str:
    """Hydra reads this as `text`, and still fills in any `${...}`."""
    escaped = re.sub(r'(\\+)(?="|\Z)', r"\1\1", text).replace('"', '\\"')
    return f'"{escaped}"'


def task_overrides(env: EnvConfig) -> list[str]:
    """What it takes to name this task again."""
    task = env.task if env.task in shipped_options("task") else "gym"
    shipped = {**asdict(EnvConfig()), **_task_file(str(task))}
    # A `_target_` is its own name.
    values = {**asdict(env), "task": task, **({"name": None} if env._target_ else {})}
    changed = [name for name in TASK_KEYS if values[name] != shipped[name]]
    return [f"task={task}", *(f"env.{name}={as_override(values[name])}" for name in changed)]


def _task_file(task: str) -> dict[str, Any]:
    return dict(yaml.safe_load((CONFIG_FOLDER / "task" / f"{task}.yaml").read_text()))
