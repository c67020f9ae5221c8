"""One module for each kind of entity. Each has a `main` that never returns."""
