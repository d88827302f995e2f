# @package _global_
# Meta-World's pick-place with a sparse reward, from two demonstrations. It needs dataset.path.
defaults:
  - /recipe/short_diffusion@_here_
  - override /task: metaworld_sparse
  - override /policy: diffusion
  - _self_

n_episodes: 200
env:
  kwargs: {task: pick-place-v3}
  # The hand and gripper, the way to the object, and the object's way to the goal.
  transforms:
    - state[0:4]
    - state[4:7] - state[0:3]
    - state[36:39] - state[4:7]
dataset: {episodes: 2}
pretrain: {n_batches: 1000}
policy: {noise_std: 0.3, final_noise_std: 0.1}
objective: {clip_range: 0.03}
train:
  max_env_steps: 800000
  gamma: 0.97
  gae_lambda: 0.9
  actor_lr: 1e-4
  val_freq: 28
  val_episodes: 96
