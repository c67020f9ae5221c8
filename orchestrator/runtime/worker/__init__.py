"""What a worker does in a phase: read batches, run its task, check triggers and save its state."""
