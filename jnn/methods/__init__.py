"""Backprop and its alternatives, for `method=` in `value_and_grad`, `fit`, `sweep`, `alignment`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
