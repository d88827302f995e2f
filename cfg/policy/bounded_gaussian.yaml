kind: bounded_gaussian
