"""A cluster to documents, generated models and one release for each device. No network."""
