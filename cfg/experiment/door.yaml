# @package _global_
# Adroit door. It needs dataset.path.
defaults:
  - /recipe/short_diffusion@_here_
  - override /task: door
  - override /policy: diffusion
  - _self_

n_episodes: 200
dataset: {action_scaling: bounds}
pretrain: {n_batches: 6000}
policy: {noise_std: 0.03, final_noise_std: 0.01}
train:
  max_env_steps: 800000
  n_steps: 50
  batch_size: 500
  gamma: 0.97
  actor_lr: 3e-5
  val_freq: 20
  val_episodes: 96
