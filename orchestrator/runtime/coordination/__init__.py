"""How the main server drives a run."""
