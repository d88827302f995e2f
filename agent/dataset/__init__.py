"""Demonstrations, and one reader per format."""
