"""Layers, one family a file. Each has its hand-written backward beside its forward."""
