"""Kinds of net. Each is an energy, with the local field of a unit."""
