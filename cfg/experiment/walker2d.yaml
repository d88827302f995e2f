# @package _global_
# Walker2d. It needs dataset.path.
defaults:
  - /recipe/short_diffusion@_here_
  - override /task: walker2d
  - override /policy: diffusion
  - _self_

pretrain: {n_batches: 4000}
policy: {noise_std: 0.4, final_noise_std: 0.15}
train: {max_env_steps: 3400000, gamma: 0.97, actor_lr: 3e-4, val_freq: 40}
