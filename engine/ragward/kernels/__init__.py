"""Functions that numba compiles, with their set-up in Python. They work on flat arrays, and do no I/O.

Kernels allocate nothing, so their callers pass in the outputs and the scratch memory. Each is also valid
plain Python, which is how the fuzzers run it. Integers are int64 throughout, bitmaps included, because numba
turns a mix of signed and unsigned 64-bit integers into floats.
"""
