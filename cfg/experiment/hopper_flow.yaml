# @package _global_
# experiment=hopper with a flow policy.
defaults:
  - /recipe/small_mlp@_here_
  - override /task: hopper
  - override /policy: flow
  - _self_

dataset:
  path: ${shipped:hopper.npz}
pretrain: {n_batches: 3000}
policy: {flow_steps: 2, noise_std: 0.3}
objective: {clip_range: 0.2}
train: {max_env_steps: 2000000, gamma: 0.985, actor_lr: 3e-4, target_kl: null}
