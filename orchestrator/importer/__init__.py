"""Nerlnet's three files to a spec. Mistakes are reported at their place in those files."""
