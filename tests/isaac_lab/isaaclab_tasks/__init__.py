import gymnasium
from isaaclab import EVENTS

if "app" not in EVENTS:
    raise ModuleNotFoundError("No module named 'omni'")

for name, kind in (("Reach", "ManagerBased"), ("Reach-Old", "ManagerBased"), ("Direct", "Direct")):
    gymnasium.register(f"Isaac-{name}-v0", f"isaaclab.envs:{kind}RLEnv", disable_env_checker=True)
