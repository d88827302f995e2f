"""Late imports: our optional extras, and classes that a config names."""

import importlib
from types import ModuleType
from typing import Any

from .errors import UserError, first_line


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(
            f"This needs {module} ({first_line(error)}). "
            f'In the policytune checkout, run: pip install ".[{extra}]"'
        ) from error


def import_name(path: str, key: str) -> Any:
    """Whatever is at the dotted path that the config's `key` holds."""
    module, _, name = path.rpartition(".")
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise UserError(
            f"{key}: cannot import {path!r} ({first_line(error)}). Give it as module.Name, "
            "with the module installed, in the current folder or on PYTHONPATH."
        ) from error


def import_class(path: str, base: type, key: str) -> Any:
    """The subclass of `base` at a dotted path.

    Checkpoints carry such paths, so nothing else that a path may lead to is returned.
    """
    found = import_name(path, key)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"{key}: {path!r} must be a subclass of {base.__name__}.")
    return found
