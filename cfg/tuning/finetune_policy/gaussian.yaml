# @package _global_
# Imitating a steady teacher leaves too narrow a spread to explore with.
policy:
  noise_std: auto
train:
  batch_size: 320
  target_kl: 0.1
