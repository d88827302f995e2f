# @package _global_
# One ratio covers the whole chain, so a batch counts chunks and steps must be smaller.
train:
  batch_size: 320
  actor_lr: 3e-5
  target_kl: 0.1
