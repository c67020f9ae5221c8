"""Direct links among a group's members. Strategies without servers build on this."""
