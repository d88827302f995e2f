"""The rlhf job: PPO on a language model."""
