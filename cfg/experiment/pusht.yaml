# @package _global_
# Push-T from states, with a briefly trained base. It needs dataset.path.
defaults:
  - /recipe/short_diffusion@_here_
  - override /task: pusht
  - override /policy: diffusion
  - _self_

n_episodes: 400
env:
  n_envs: 80
  success_key: null  # so that checkpoints are ranked by the score
  kwargs: {success_bonus: 0}  # the score gives none either
pretrain: {n_batches: 10000, save_model_freq: 50}
policy:
  cond_steps: 2
  horizon_steps: 8
  ft_denoising_steps: 3
  noise_std: 0.05
  final_noise_std: 0.025
objective: {clip_range: 0.03}
train:
  max_env_steps: 2400000
  n_steps: 38
  gamma: 0.97
  gae_lambda: 0.6
  update_epochs: 4
  batch_size: 2280
  n_critic_warmup_itr: 5
  actor_lr: 1e-4
  val_freq: 16
  val_episodes: 160
