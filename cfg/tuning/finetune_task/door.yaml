# @package _global_
# Short episodes, and a skill that Hopper's step size destroys.
train:
  actor_lr: 1e-5
  gamma: 0.98
  gae_lambda: 0.9
  n_steps: 50
  batch_size: 1000
  n_critic_warmup_itr: 3
