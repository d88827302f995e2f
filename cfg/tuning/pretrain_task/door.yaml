# @package _global_
dataset:
  action_scaling: bounds
train:
  n_batches: 8000
