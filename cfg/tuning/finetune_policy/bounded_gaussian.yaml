# @package _global_
# Its ratio averages over dimensions, so it moves far less than a Gaussian's does.
objective:
  clip_range: 0.02
train:
  batch_size: 320
  actor_lr: 3e-5
