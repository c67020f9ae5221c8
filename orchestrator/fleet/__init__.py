"""Observe the devices, compute a plan as a pure value, and apply it."""
