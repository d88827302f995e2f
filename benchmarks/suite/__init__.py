"""The defaults on twelve tasks. docs/results.md has the method and the figures."""
