"""Plain values that every side shares: models, the topology and the experiment. Standard library only."""
