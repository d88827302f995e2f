"""The task of a DPPO YAML, as one of today's environments."""

import json
import re
from pathlib import Path

from ....util.console import say
from ....util.errors import UserError, first_line
from .dppo_file import DPPOFile, Keys

_LOCOMOTION = {"hopper": "Hopper-v5", "walker2d": "Walker2d-v5", "halfcheetah": "HalfCheetah-v5"}
# Simulators that DPPO runs and we lack, by how their tasks' names start.
_MISSING = {
    "kitchen": "D4RL's kitchen",
    "avoid": "D3IL",
    "one_leg|lamp|round_table": "Furniture-Bench",
}
_SCALING_WRAPPERS = ("mujoco_locomotion_lowdim", "robomimic_lowdim")
_LOW_DIM_KEYS = ["robot0_eef_pos", "robot0_eef_quat", "robot0_gripper_qpos", "object"]


def pretraining_task(dppo: DPPOFile) -> Keys:
    """DPPO pretrains without a simulator, so a task is only a way to score the result."""
    if not isinstance(dppo.written("env"), str):
        return {}
    name = dppo.get("env")
    if not (task := _locomotion(name)):
        say(f"note: there is no simulator for DPPO's {name}, so the policy will not be evaluated.")
    return task


def simulated_task(dppo: DPPOFile) -> Keys:
    """Our `env` section, for the keys that do not have the same name and meaning."""
    name = str(dppo.get("env.name"))
    for start, simulator in _MISSING.items():
        if re.match(start, name):
            raise dppo.refusal(
                "env.name",
                f"{simulator} has no adapter here. Convert the checkpoint with import_dppo, "
                "and give finetune a gymnasium environment of your own.",
            )
    _check_wrappers(dppo)
    for key in ("save_full_observations", "use_image_obs", "render"):
        dppo.require(f"env.{key}", False)
    dppo.skip("env.best_reward_threshold_for_success")
    if dppo.get("env.reset_at_iteration", False):
        say("note: env.reset_at_iteration is ignored. Episodes run on across iterations.")
    if dppo.get("robomimic_env_cfg_path", None):
        return _robomimic(dppo, name)
    return _locomotion(name) or {"task": "gym", "name": name}


def normalization_key(dppo: DPPOFile) -> str:
    keys = (f"env.wrappers.{wrapper}.normalization_path" for wrapper in _SCALING_WRAPPERS)
    return next((key for key in keys if dppo.written(key)), "normalization_path")


def _locomotion(name: str) -> Keys:
    """D4RL's names, such as hopper-medium-v2, and gym's old ones. A v4 still runs as it is."""
    found = re.fullmatch(rf"({'|'.join(_LOCOMOTION)})(-[a-z-]+)?-v[0-35]", name.lower())
    if not found:
        return {}
    if (today := _LOCOMOTION[found[1]]) != name:
        say(f"note: DPPO's {name} runs as {today}, whose physics and scores differ a little.")
    return {"task": found[1], "name": today}


def _robomimic(dppo: DPPOFile, name: str) -> Keys:
    path = Path(str(dppo.get("robomimic_env_cfg_path"))).expanduser()
    # DPPO's files name it from the root of DPPO's checkout, where its users stand.
    roots = [Path(), *(root for folder in dppo.folders for root in folder.parents)]
    path = next((root / path for root in roots if (root / path).exists()), path)
    try:
        meta = json.loads(path.read_bytes())
        version = str(meta.get("env_version", "1.4"))
        kwargs = {**meta["env_kwargs"], "env_name": meta["env_name"], "env_version": version}
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"Cannot read robomimic_env_cfg_path={path} ({first_line(error)}). It must be a JSON "
            "file with env_name and env_kwargs."
        ) from error
    wrapper = "env.wrappers.robomimic_lowdim"
    dppo.require(f"{wrapper}.clamp_obs", False)
    say(
        f"note: DPPO's {name} runs as {meta['env_name']} in the installed robosuite, not {version}."
    )
    return {
        "task": "robosuite",
        "name": "policytune/Robosuite-v0",
        "kwargs": kwargs,
        "success_key": "success",
        "obs_map": {"state": dppo.get(f"{wrapper}.low_dim_keys", _LOW_DIM_KEYS)},
    }


def _check_wrappers(dppo: DPPOFile) -> None:
    """DPPO's wrappers scale and chunk, which here the policy does."""
    wrappers = dppo.written("env.wrappers")
    for name in wrappers if isinstance(wrappers, dict) else ():
        if name not in (*_SCALING_WRAPPERS, "multi_step"):
            raise UserError(f"{dppo.name}: env.wrappers.{name} is not supported. Remove it.")
    repeated = {
        "n_obs_steps": dppo.get("cond_steps", 1),
        "n_action_steps": dppo.get("act_steps", dppo.get("horizon_steps")),
        "max_episode_steps": dppo.peek("env.max_episode_steps", None),
        "reward_agg_method": "sum",
        "pass_full_observations": False,
    }
    for key, value in repeated.items():
        dppo.require(f"env.wrappers.multi_step.{key}", value)
    dppo.skip("env.wrappers.multi_step.reset_within_step", normalization_key(dppo))
