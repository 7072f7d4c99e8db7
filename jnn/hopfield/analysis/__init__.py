"""Measurements of nets: overlaps, capacity, attractors and thermal averages."""
