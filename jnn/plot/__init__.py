"""Figures. Each function returns a Matplotlib figure, to show in a notebook or to `savefig`."""

import lazy_loader

# Names load on first use, so that one figure need not import all of jnn. __init__.pyi lists them.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
