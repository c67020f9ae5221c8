"""Seeded faults on short runs, with every result checked. `benchmarks/soak.py` is its command."""
