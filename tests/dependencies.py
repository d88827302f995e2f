"""What CI's environments install. There, a test may not skip for want of it."""

import os
import re
import sys
from importlib.util import find_spec
from pathlib import Path

# Modules with an environment of their own. That of `make test` has all others.
_HOMES = {
    "metaworld": ".venv-simulators",
    "robosuite": ".venv-simulators",
    "lerobot": ".venv-lerobot",
    "envpool": ".venv-batched",
    "mani_skill": ".venv-batched",
}


def missing(module):
    """The reason to skip, in the words of `pytest.importorskip`, or None. Imports nothing."""
    return None if find_spec(module) else f"could not import {module!r}"


def broken_promises(reason):
    """The modules that a skip's reason names, and that this environment of CI should have."""
    if not os.environ.get("CI"):
        return []
    here = name if (name := Path(sys.prefix).name) in _HOMES.values() else None
    named = re.findall(r"could not import '(\w+)", reason)
    return [module for module in named if _HOMES.get(module) == here]
