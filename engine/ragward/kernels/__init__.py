"""numba kernels over flat buffers: no I/O and no policy.

Kernels allocate nothing; their callers pass the outputs in. Each one is also valid plain Python, which
is how the fuzzers run it. Integers are int64 throughout, bit masks included, because numba turns a mix
of signed and unsigned 64-bit integers into floats.
"""
