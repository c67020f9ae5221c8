"""The steps of each verb, between the Python API and the packages that do the work."""
