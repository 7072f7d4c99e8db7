"""Engines, which advance a batch of states by some sweeps."""
