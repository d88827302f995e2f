# @package _global_
# A small network learns the clean chunk far better than it learns the noise. That chunk then
# hardly depends on the earlier steps' noise, so the last step is the one worth fine-tuning.
defaults:
  - small_mlp
  - _self_
policy:
  predict: x0
  denoising_steps: 5
  ft_denoising_steps: 1
objective:
  clip_range: 0.02
train:
  decisions_per_chunk: null
  target_kl: 1.0
