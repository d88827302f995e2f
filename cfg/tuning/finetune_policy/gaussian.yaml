# @package _global_
# Imitating a steady teacher leaves too narrow a spread to explore with.
policy:
  noise_std: 0.15
train:
  batch_size: 320
  actor_lr: 3e-5
  target_kl: 0.1
