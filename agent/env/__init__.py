"""Vector environments. Imports no torch, so that workers start light."""
