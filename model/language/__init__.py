"""Causal language models as policies: a response is an action, and its tokens the decisions."""
