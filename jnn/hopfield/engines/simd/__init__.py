"""The CPU engine: the textbook loop on vector lanes, compiled by Numba.

`engine`, `bounds`, `layouts` and `native` run on every call. The other modules hold the kernels and
import Numba, which is needed only when a kernel is not yet on disk.
"""
