# @package env
# Built from the env_args of the robomimic file at dataset.path.
task: robosuite
name: policytune/Robosuite-v0
success_key: success
