"""The networks inside policies and critics."""
