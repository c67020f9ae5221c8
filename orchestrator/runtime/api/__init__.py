"""The API server's side of a run: it keeps the events and files for any number of followers."""
