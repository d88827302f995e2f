# @package env
# task=envpool env.kwargs.task=Hopper-v4
task: envpool
name: policytune/EnvPool-v0
n_envs: 64
