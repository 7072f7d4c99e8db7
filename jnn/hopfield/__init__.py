"""Associative memory: store patterns, and recall them from corrupted cues."""

import lazy_loader

# Names load on first use, since the theory needs SciPy's optimisers. __init__.pyi lists them.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
