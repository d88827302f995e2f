kind: examples.laplace.LaplacePolicy
start_scale: 0.3
