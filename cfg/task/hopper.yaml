# @package env
task: hopper
name: Hopper-v5
