"""The operator's side of a run: ship its data, start it, follow it and collect its results."""
