"""Run records on the operator's machine."""
