kind: categorical
