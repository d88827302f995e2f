"""Tensors in, tensors out. No files and no environments.

Shapes everywhere: B batch, K decisions per action, N picked (row, decision) pairs,
S sampling steps, To observation history, Ta action chunk, Do and Da the observation and
action sizes, F encoded features.
"""
