# @package _global_
# With 112 numbers a chunk, an MLP learns the clean chunk far better than it learns the noise.
policy:
  predict: x0
