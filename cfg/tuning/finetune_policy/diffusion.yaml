# @package _global_
policy:
  noise_std: auto
# A diffusion ratio averages over dimensions, so it moves far less than other policies' do.
objective:
  clip_range: 0.02
train:
  decisions_per_chunk: 2
