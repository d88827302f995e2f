"""Values written back as Hydra overrides, for the commands that we suggest."""

import json
import re
from typing import Any

from .compose import shipped_options
from .env import EnvConfig


def as_override(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{name}:{as_override(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(as_override, value)) + "]"
    if not isinstance(value, str):
        return json.dumps(value)
    if re.fullmatch(r"[A-Za-z_/][\w/.:-]*", value, re.ASCII):
        return value
    return '"' + value.replace('"', '\\"').replace("${", "\\${") + '"'


def task_overrides(env: EnvConfig) -> list[str]:
    """What it takes to name this task again."""
    task = env.task if env.task in shipped_options("task") else "gym"
    names = ["kwargs", "wrappers", "max_episode_steps", "success_key"]
    given = [name for name in (["name", *names] if task == "gym" else names) if getattr(env, name)]
    return [f"task={task}", *(f"env.{name}={as_override(getattr(env, name))}" for name in given)]
