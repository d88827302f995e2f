# @package _global_
# A mixture's entropy has no closed form.
train:
  ent_coef: 0
