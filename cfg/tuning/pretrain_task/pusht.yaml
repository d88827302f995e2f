# @package _global_
policy:
  cond_steps: 2
  horizon_steps: 8
dataset:
  held_out: 0.0
# Success is rare here, and would choose best.pt by luck, so only the last epoch is scored.
train:
  n_batches: 40000
  learning_rate: 2e-3
  val_freq: 10000
  save_model_freq: 50
