"""What a run was made with: package versions and our commit."""

import json
import platform
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

_PACKAGES = (
    "policytune torch numpy gymnasium mujoco hydra-core wandb "
    "gymnasium-robotics gym-pusht metaworld robosuite transformers peft ray lerobot"
)


def provenance() -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for name in _PACKAGES.split():
        if found := next(iter(metadata.distributions(name=name)), None):
            versions[name] = found.version
    return {"versions": versions, "git_commit": _git_commit()}


def _git_commit() -> str | None:
    """Our own commit: the checkout's, or the one that pip installed from a git URL."""
    root = Path(__file__).resolve().parents[2]
    try:
        if (root / ".git").exists():
            command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=40"]
            return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
        origin = json.loads(
            metadata.distribution("policytune").read_text("direct_url.json") or "{}"
        )
        return origin.get("vcs_info", {}).get("commit_id")
    except (OSError, subprocess.CalledProcessError, metadata.PackageNotFoundError):
        return None
