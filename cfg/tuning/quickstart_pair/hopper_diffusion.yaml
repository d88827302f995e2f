# @package _global_
# The shipped clone bears more noise than is good for it, and 60 iterations leave no time to recover.
policy:
  noise_std: 0.1
train:
  actor_lr: 1e-4
  n_critic_warmup_itr: 0
  guard: false
