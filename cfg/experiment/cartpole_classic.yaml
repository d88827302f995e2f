# @package _global_
# The classic PPO recipe on CartPole. For the whole-batch KL check, add train.target_kl=0.02.
defaults:
  - override /task: cartpole
  - override /policy: categorical

job: ppo
env:
  n_envs: 8
network: {width: 64, depth: 2, residual: false, activation: tanh}
critic: {width: 64, depth: 2, residual: false, activation: tanh}
objective:
  clip_range: 0.2
train:
  n_train_itr: null
  max_env_steps: 50000
  val_freq: 25
  val_episodes: 32
  guard: false
  save_model_freq: 25
  return_window: 20
  n_steps: 64
  gamma: 0.99
  gae_lambda: 0.95
  reward_scale_running: false
  normalize_obs: false
  update_epochs: 10
  batch_size: 64
  target_kl: null
  target_kl_check: epoch
  norm_adv: true
  ent_coef: 0
  vf_coef: 0.5
  n_critic_warmup_itr: 0
  actor_lr: 1e-3
  actor_lr_scheduler: {linear: true}
  critic_lr: 1e-3
  critic_lr_scheduler: {linear: true}
  adam_eps: 1e-5
  max_grad_norm: 0.5
  critic_max_grad_norm: 0.5
