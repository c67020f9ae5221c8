"""One YAML file to a running distributed machine-learning cluster. The Python API is `orchestrator.project`."""
