# @package _global_
# Hopper, from the shipped demonstrations.
defaults:
  - /recipe/short_diffusion@_here_
  - override /task: hopper
  - override /policy: diffusion
  - _self_

dataset:
  path: ${shipped:hopper.npz}
pretrain: {n_batches: 3000}
policy: {noise_std: 0.5, final_noise_std: 0.2}
train: {max_env_steps: 2000000, gamma: 0.97, actor_lr: 3e-4}
