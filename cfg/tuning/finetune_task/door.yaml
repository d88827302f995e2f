# @package _global_
# The hand has 28 joints and the latch is small: Hopper's noise and step size destroy the skill.
policy:
  noise_std: 0.01
train:
  actor_lr: 1e-5
  gamma: 0.98
  gae_lambda: 0.9
  n_steps: 50
  batch_size: 1000
  n_critic_warmup_itr: 3
