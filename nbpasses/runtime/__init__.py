"""The reference interpreter, the executor and its kernels."""
