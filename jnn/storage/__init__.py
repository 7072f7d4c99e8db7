"""One file format for everything: safetensors, with the structure as JSON in its header."""

from jnn.storage.files import load, save

__all__ = ["load", "save"]
