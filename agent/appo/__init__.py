"""Asynchronous PPO: Ray workers sample while one learner trains."""
