# @package network
width: 64
depth: 2
residual: false
activation: tanh
