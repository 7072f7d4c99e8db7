"""The CPU engine: the textbook loop on SIMD vectors, compiled by Numba.

`engine`, `validation`, `layouts`, `weight_tables` and `native` run on every call. The other modules
hold the kernels and import Numba, which is needed only when a kernel is not yet cached on disk.

A *tile* is a batch of chains that are swept together, and a *lane* is one element of a vector.
"""
