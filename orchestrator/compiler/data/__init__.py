"""Open the files that a spec names, and work out how to read them."""
