"""Thresholds of exported libraries."""

#: Kernels need tens of kilobytes. The usual 8 MiB would count against a limit on private memory.
HELPER_STACK_BYTES = 2**20
#: Linux caches a file in blocks as large as its writes, and maps large blocks with fewer faults.
WEIGHTS_WRITE_BYTES = 2 * 2**20
