"""Where a cluster runs, and what `up` remembers of that."""
