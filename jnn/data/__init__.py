"""Reading files, and data that ships with jnn. Everything comes back as NumPy arrays."""

from jnn.data.arrays import read_idx, read_npy
from jnn.data.bitmaps import digits, read_bitmaps
from jnn.data.pictures import Pictures, read_pictures

__all__ = ["Pictures", "digits", "read_bitmaps", "read_idx", "read_npy", "read_pictures"]
