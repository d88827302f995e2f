# @package env
# Your own environment: task=gym env.name=ID, or task=gym env._target_=module.Class
task: gym
