"""PPO: rollout, advantage, objective, update."""
