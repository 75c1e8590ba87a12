"""Pure functions from snapshots, baselines and a policy to a report or an update plan."""
