"""Many participants on one worker. They take turns on its one model, and each keeps only its own state."""
