_target_: policytune.agent.finetune.ppo_agent.TrainPPOAgent
automatic: [device, kernel]
base_policy_path: runs/results/walker2d/3/pretrain
changes: []
critic:
  activation: relu
  depth: 3
  obs_keys: []
  residual: true
  width: 256
dataset: {action_keys: null, action_scaling: data, cache_dir: null, episodes: null, held_out: 0.0, image_size: null,
  path: dataset.npz}
device: cpu
encoder: {features: 64, freeze: true, name: cnn, shift: 2}
env:
  _target_: null
  end_on_success: false
  kwargs: {}
  max_episode_steps: null
  n_envs: 40
  n_workers: null
  name: Walker2d-v5
  obs_map: {}
  reward_from_success: false
  step_timeout: 300.0
  success_at_end: false
  success_key: null
  task: walker2d
  transforms: []
  vectorized: false
  wrappers: []
format_version: 1
git_commit: 2e235fac72763112f91975945be46a6761ca8e41-dirty
job: quickstart
keep_checkpoints: 2
kernel: onednn
logdir: runs/results/walker2d/3
n_episodes: 100
n_threads: 2
n_videos: 0
network:
  activation: relu
  cond_dims: []
  depth: 3
  kind: mlp
  layer_norm: false
  residual: true
  time_dim: 16
  width: 256
normalization_path: null
objective: {advantage_quantiles: null, clip: true, clip_range: 0.02, final_clip_factor: null, kl_coef: 1.0,
  kl_cutoff_coef: 1000.0, kl_penalty: false, kl_target: 0.01, value_clip: null}
policy: {act_steps: null, clip_range_base: null, clip_range_rate: 3.0, cond_steps: 1, ddim_eta: 1.0, ddim_steps: null,
  denoising_steps: 5, final_noise_std: 0.15, ft_denoising_steps: 1, gamma_denoising: 0.99, horizon_steps: 4,
  kind: diffusion, logprob_std: null, noise_clip: 3.0, noise_std: 0.4, obs_keys: null, predict: x0, shift_clamp: true}
pretrain: {batch_size: 256, ema_decay: 0.995, learning_rate: 0.002, lr_scheduler: null, max_seconds: null,
  n_batches: 4000, n_epochs: null, save_model_freq: null, val_episodes: 4, val_freq: 100000, weight_decay: 1.0e-06}
resume: auto
run_id: 7f6ca2d3ced7c90a
seed: 3
train:
  actor_lr: 0.0003
  actor_lr_scheduler: {cycle_mult: 1.0, first_cycle_steps: null, gamma: 1.0, linear: true, min_lr: null,
    warmup_steps: 0}
  actor_weight_decay: 0.0
  adam_eps: 1.0e-08
  batch_size: 320
  bc_loss_coeff: 0.1
  critic_lr: 0.001
  critic_lr_scheduler: {cycle_mult: 1.0, first_cycle_steps: null, gamma: 1.0, linear: false, min_lr: null,
    warmup_steps: 0}
  critic_max_grad_norm: null
  critic_weight_decay: 0.0
  decisions_per_chunk: null
  ent_coef: 0.0
  gae_lambda: 0.85
  gamma: 0.97
  guard: false
  logprob_batch_size: 10000
  max_env_steps: 3400000
  max_grad_norm: null
  max_seconds: null
  n_critic_warmup_itr: 3
  n_steps: 32
  n_train_itr: null
  norm_adv: true
  normalize_obs: true
  return_window: null
  reward_scale_const: 1.0
  reward_scale_running: true
  save_model_freq: 25
  target_kl: 1.0
  target_kl_check: minibatch
  target_return: null
  target_success: null
  update_epochs: 5
  use_bc_loss: false
  val_episodes: 16
  val_freq: 40
  vf_coef: 0.5
versions: {gym-pusht: 0.1.8, gymnasium: 1.4.0, gymnasium-robotics: 1.4.2, hydra-core: 1.3.8, mujoco: 4.2.0,
  numpy: 2.4.6, peft: 0.22.0, policytune: 0.1.0, python: 3.11.7, ray: 2.61.0, torch: 2.13.0+cpu, transformers: 5.27.1,
  wandb: 0.32.0}
wandb: null
