"""Vector kernels, generic in shape, that are compiled once for the host and cached on disk."""
