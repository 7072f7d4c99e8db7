"""Measurements of nets: capacity, basins and attractors."""
