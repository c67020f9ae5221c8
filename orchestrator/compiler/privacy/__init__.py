"""Refuse all that would let a private group's rows reach its weights other than through a clipped update."""
