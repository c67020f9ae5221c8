"""The difference between what devices should hold and what they do."""
