"""Runs on a device: the entities, their links (Zenoh) and training (PyTorch). Python 3.10 or newer."""
