"""Vector kernels, generic in shape, that Numba compiles once for the host and caches on disk."""
