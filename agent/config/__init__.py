"""From Hydra's composed config to a checked one. Imports no torch, to fail fast."""
