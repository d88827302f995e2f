"""Simulators that need more than a gymnasium id. Each module loads when its task is made."""

from gymnasium.envs.registration import EnvSpec

MANISKILL = "policytune/ManiSkill-v0"

ADAPTERS = {
    spec.id: spec
    for spec in (
        EnvSpec("policytune/PushT-v0", f"{__name__}.pusht:PushT", max_episode_steps=300),
        EnvSpec(
            "policytune/MetaWorld-v0", f"{__name__}.metaworld:MetaWorld", max_episode_steps=500
        ),
        EnvSpec("policytune/Robosuite-v0", f"{__name__}.robosuite:Robosuite"),  # see `task_spec`
        EnvSpec(MANISKILL, vector_entry_point=f"{__name__}.maniskill:ManiSkill"),
        EnvSpec("policytune/EnvPool-v0", vector_entry_point=f"{__name__}.envpool:EnvPool"),
        EnvSpec("policytune/IsaacLab-v0", vector_entry_point=f"{__name__}.isaaclab:launch"),
    )
}
