# @package _global_
policy:
  cond_steps: 2
  horizon_steps: 8
