"""The main server's side of a run: it drives the phases. Standard library only."""
