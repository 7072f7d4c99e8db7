"""jnn's public names, found by enumeration so that a new one cannot be forgotten."""

import inspect

import jnn


def public_objects(module=jnn):
    """Pairs of a dotted name and its object, through every public subpackage and module."""
    own = (
        name
        for name, value in vars(module).items()
        if name[0] != "_" and getattr(value, "__module__", None) == module.__name__
    )
    for name in getattr(module, "__all__", None) or list(own):
        value = getattr(module, name)
        yield f"{module.__name__}.{name}", value
        if inspect.ismodule(value):
            yield from public_objects(value)
