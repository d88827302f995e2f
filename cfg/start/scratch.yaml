# @package _global_
# appo with no base policy: RLlib's defaults, which take one gradient step per batch.
defaults:
  - /scratch_network: mlp
  - _self_

policy:
  horizon_steps: 1
encoder:
  freeze: false
critic:
  width: 64
  depth: 2
  residual: false
  activation: tanh
env:
  n_envs: 10
objective:
  clip_range: 0.4
train:
  n_steps: 50
  gamma: 0.99
  n_critic_warmup_itr: 0
  val_episodes: 32
  guard: false
  train_batch_size: 500
  learner_queue_size: 16
  update_epochs: 1
  batch_size: 100000
  gae_lambda: 1.0
  actor_lr: 5e-4
  critic_lr: 5e-4
  max_grad_norm: 40
  critic_max_grad_norm: 40
  target_kl: null
