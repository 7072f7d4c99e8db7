"""Gradients by hand and by autodiff, and the tools that compare them."""
