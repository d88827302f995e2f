# @package _global_
policy:
  noise_std: auto
# One ratio covers the whole chain, so a batch counts chunks.
train:
  batch_size: 320
  target_kl: 0.1
