"""A client's own process, which forks and supervises a process for each worker."""
