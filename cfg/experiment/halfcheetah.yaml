# @package _global_
# HalfCheetah. It needs dataset.path.
defaults:
  - /recipe/short_diffusion@_here_
  - override /task: halfcheetah
  - override /policy: diffusion
  - _self_

pretrain: {n_batches: 6000}
policy: {noise_std: 0.2, final_noise_std: 0.05}
env: {n_envs: 80}
train: {max_env_steps: 4000000, gamma: 0.93, gae_lambda: 0.7, batch_size: 640, actor_lr: 3e-4}
