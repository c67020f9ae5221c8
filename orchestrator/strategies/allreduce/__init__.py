"""All-reduce."""
