"""Scoring policies and recording their episodes."""
