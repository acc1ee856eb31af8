"""Thresholds of exported libraries."""

#: Kernels need tens of kilobytes. The usual 8 MiB would count against a limit on private memory.
HELPER_STACK_BYTES = 2**20
#: Linux caches a file in blocks as large as its writes, and maps large blocks with fewer faults.
WEIGHTS_WRITE_BYTES = 2 * 2**20

#: An export's plans are tried on every size within the limits, or on this many drawn from them.
SIZES_TRIED = 100_000
#: Sizes that seem not to fit the model are put to shape inference, twice this many at a time.
SIZES_PROBED = 4
#: Each takes a second or more to make, and tiny sizes of two axes can need a dozen.
MOST_EXPORTED_PLANS = 48
