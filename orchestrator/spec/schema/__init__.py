"""The keys that a spec may have, as pydantic models. Their docstrings are what an editor shows."""
