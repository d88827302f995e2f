# @package _global_
# The latch is small: with Hopper's noise, no training episode opens the door.
policy:
  noise_std: 0.01
