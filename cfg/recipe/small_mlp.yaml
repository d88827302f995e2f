# @package _global_
# What the recipes of docs/recipes.md share. They pretrain and then fine-tune, as the quickstart
# does, and must keep their settings, so each value that would otherwise be chosen is given.
job: quickstart
dataset:
  path: null
  held_out: 0.0
  action_scaling: data
  relative_actions: []
  clean: {failures: false, idle: false, rotations: false, clock: false}
network: {width: 256, depth: 3, residual: true, activation: relu}
critic: {width: 256, depth: 3, residual: true, activation: relu}
policy:
  cond_steps: 1
  horizon_steps: 4
  act_steps: null
pretrain:
  batch_size: 256
  learning_rate: 2e-3
  val_freq: 100000  # the base is the last epoch's
  val_episodes: 4
env:
  n_envs: 40
train:
  n_train_itr: null
  n_steps: 32
  gae_lambda: 0.85
  update_epochs: 5
  batch_size: 320
  n_critic_warmup_itr: 3
  actor_lr_scheduler: {linear: true}
  critic_lr: 1e-3
  val_freq: 25
  val_episodes: 16
  save_model_freq: 25
  guard: false  # the score without noise dips while the noise is high, and recovers as it falls
