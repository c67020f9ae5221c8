"""What private groups have spent and will spend, and the epsilon that it comes to."""
