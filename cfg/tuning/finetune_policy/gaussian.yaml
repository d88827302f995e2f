# @package _global_
train:
  batch_size: 320
  actor_lr: 3e-5
  target_kl: 0.1
