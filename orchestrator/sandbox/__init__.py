"""Simulated devices on Docker Compose. Once they answer, they are ordinary SSH hosts."""
