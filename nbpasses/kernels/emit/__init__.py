"""The language of kernels: Python values whose operators emit LLVM instructions."""
