# @package _global_
policy:
  noise_std: auto
# Its ratio averages over dimensions, so it moves far less than a Gaussian's does.
objective:
  clip_range: 0.02
train:
  batch_size: 320
