"""A model in PyTorch: its loss, its weights and its scores. Nothing here talks to another process."""
