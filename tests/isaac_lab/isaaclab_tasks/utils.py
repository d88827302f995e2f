from types import SimpleNamespace

import gymnasium


def parse_env_cfg(task_name, device="cuda:0", num_envs=None, use_fabric=None):
    gymnasium.spec(task_name.split(":")[-1])
    sim, scene = SimpleNamespace(device=device, dt=0.01), SimpleNamespace(num_envs=num_envs)
    newer = {} if "Old" in task_name else {"compute_final_obs": False}
    return SimpleNamespace(sim=sim, scene=scene, decimation=2, episode_length_s=0.12, **newer)
