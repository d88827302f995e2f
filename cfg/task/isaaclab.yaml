# @package env
# task=isaaclab env.kwargs.task=Isaac-Cartpole-v0. A termination term can be env.success_key.
task: isaaclab
name: policytune/IsaacLab-v0
n_envs: 4096
