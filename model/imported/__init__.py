"""Policies that were trained elsewhere: each format as a torch module, and a correction on top."""
