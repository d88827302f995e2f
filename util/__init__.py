"""Small parts that know nothing of policies or environments."""
