"""A cluster to documents, generated models and one release for each device. No network."""

from datetime import timedelta

RENEWAL = timedelta(days=180)  # before a certificate expires
