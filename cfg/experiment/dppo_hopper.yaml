# @package _global_
# DPPO's published Hopper settings (Ren et al. 2024). Every value is stated, so that a change
# of defaults never changes the recipe.
defaults:
  - override /task: hopper
  - override /policy: diffusion

env:
  n_envs: 40
policy:
  ddim_steps: null
  ft_denoising_steps: 10
  act_steps: 4
  noise_std: 0.1
  final_noise_std: null
  logprob_std: null  # the same floor
  noise_clip: 3
  gamma_denoising: 0.99
  clip_range_base: 0.01
critic:
  width: 256
  depth: 3
  residual: true
  activation: mish
objective:
  clip_range: 0.01
train:
  n_train_itr: 1000
  val_freq: 10
  val_episodes: 32
  guard: false
  save_model_freq: 100
  n_steps: 500
  gamma: 0.99
  gae_lambda: 0.95
  reward_scale_running: true
  reward_scale_const: 1
  update_epochs: 5
  batch_size: 50000
  decisions_per_chunk: null
  target_kl: 1
  norm_adv: true
  ent_coef: 0
  vf_coef: 0.5
  n_critic_warmup_itr: 0
  actor_lr: 1e-4
  actor_weight_decay: 0
  actor_lr_scheduler: {min_lr: null, linear: false}  # flat
  critic_lr: 1e-3
  critic_weight_decay: 0
  critic_lr_scheduler: {min_lr: null, linear: false}  # flat
  adam_eps: 1e-8
  max_grad_norm: null
  critic_max_grad_norm: null
