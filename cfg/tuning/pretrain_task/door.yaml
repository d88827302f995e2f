# @package _global_
dataset:
  action_scaling: bounds
