"""Things that run: jobs, environments, datasets."""
