"""Thresholds of programs, threads and the models that run them."""

#: A run returns to Python, which looks for an interrupt, after about this much estimated work.
INTERRUPT_SECONDS = 0.05
#: Waking another thread costs the caller about this long, so a shorter run wakes none.
WAKING_SECONDS = 20e-6
#: A thread's part of a launch must outlast the synchronisation that it costs.
LEAST_PART_SECONDS = 1.5e-6
#: Weights this many times larger than a step's data are what its threads should not share.
HEAVY_WEIGHTS_RATIO = 6
#: Measured speeds of other splits among threads, where a split by rows is 1.
WIDE_COLUMNS_SPEED, NARROW_COLUMNS_SPEED = 0.83, 0.67
HEAVY_CHANNELS_SPEED, LIGHT_CHANNELS_SPEED = 1.05, 0.55
#: A split by columns is wide if each thread gets this many.
WIDE_COLUMNS = 3

#: A waiting thread spins for about 10 microseconds, and then yields for up to a millisecond.
SPINS, YIELDS = 400, 4000
#: After that, each nap is a microsecond longer than the last, up to this.
LONGEST_NAP_MICROSECONDS = 1000

#: Stores that straddle cache lines are slow, but aligning an output takes half a microsecond.
ALIGNED_OUTPUT_BYTES = 32 * 1024
#: A smaller table would save too little to be worth a file of its own.
PAGED_TABLE_BYTES = 4 * 2**20
#: Linux caches a file in blocks as large as its writes, and reading one row maps a whole block.
PAGED_WRITE_BYTES = 64 * 1024
#: Packing this many bytes of weights frees enough to be worth a pass over the process's heap.
TRIM_AFTER_BYTES = 8 * 2**20

#: A plan is about a megabyte of Python objects. A model keeps this many, or more if shapes recur.
PLANS_KEPT, MOST_PLANS = 8, 64
#: Compiling kernels shows its progress once it has taken this long.
QUIET_COMPILING_SECONDS = 2.0
