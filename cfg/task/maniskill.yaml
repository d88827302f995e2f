# @package env
# task=maniskill env.kwargs.task=PickCube-v1. Without a GPU, add env.n_envs=1.
task: maniskill
name: policytune/ManiSkill-v0
success_key: success
n_envs: 1024
