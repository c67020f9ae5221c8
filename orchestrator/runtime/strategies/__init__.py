"""How the workers of a group train together: each strategy's members, and the servers that some have."""
