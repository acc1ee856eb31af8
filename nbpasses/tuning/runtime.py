"""Thresholds of programs, threads and the models that run them."""

#: A run returns to Python, which looks for an interrupt, after about this much estimated work.
INTERRUPT_SECONDS = 0.05
#: Waking another thread costs the caller about this long, so a shorter run wakes none.
WAKING_SECONDS = 20e-6
#: A thread's part of a launch must outlast the synchronisation that it costs.
LEAST_PART_SECONDS = 1.5e-6
#: Weights this many times larger than a step's data are what its threads should not share.
HEAVY_WEIGHTS_RATIO = 6
#: Measured speeds of a split by columns among threads, where a split by rows is 1.
WIDE_COLUMNS_SPEED, NARROW_COLUMNS_SPEED = 0.83, 0.67
#: The same for a split by channels, with heavy weights and with light ones.
HEAVY_CHANNELS_SPEED, LIGHT_CHANNELS_SPEED = 1.05, 0.55
#: With this many columns or rows for each thread, a split is even and its seams matter little.
LINES_PER_THREAD = 3

#: A waiting thread spins for about 10 microseconds, and then yields for up to a millisecond.
SPINS, YIELDS = 400, 4000
#: After that, each nap is a microsecond longer than the last, up to this.
LONGEST_NAP_MICROSECONDS = 1000

#: Stores that straddle cache lines are slow, but aligning an output takes half a microsecond.
ALIGNED_OUTPUT_BYTES = 32 * 1024
#: Weights of this size are worth extra work: a gathered table is mapped from a file, and the
#: heap is trimmed of what packing has freed.
LARGE_WEIGHTS_BYTES = 4 * 2**20
#: Linux caches a file in blocks as large as its writes, and reading one row maps a whole block.
PAGED_WRITE_BYTES = 64 * 1024
#: A weights file that is this small, or is opened beyond this many, is copied to memory and closed.
SMALL_FILE_BYTES, MAX_OPEN_FILES = 2**16, 64
#: Past this depth a derived weight is computed at once, which bounds recursion and repeated work.
MAX_DERIVATION_DEPTH = 8

#: A plan is about a megabyte of Python objects. A model keeps this many, or more if shapes recur.
PLANS_KEPT, MOST_PLANS = 8, 64
#: Planning a later stage takes tens of milliseconds, which smaller layers never win back.
LEAST_STAGE_WEIGHTS = 1024
#: A fork waits this long for other threads' work, which may itself wait for the one that forks.
FORK_WAIT_SECONDS = 60
#: Compiling kernels shows its progress once it has taken this long.
QUIET_COMPILING_SECONDS = 2.0

# A plan for open sizes is made for inputs this many times the largest so far, so that few follow.
ROOM_TO_GROW = 4
# The plans for open sizes that a model keeps. A decoder needs two: for a prompt, and for a token.
MOST_OPEN_PLANS = 8
# After this many in a row that served no second size, a model plans for each size as it comes.
UNUSED_OPEN_PLANS = 4
# An open plan is made anew once its arena is twice its typical one, and this much larger.
OUTGROWN_ARENA_BYTES = 2 << 20

#: New objects between two runs of Python's garbage collector, while the user waits for a plan. At
#: Python's 700, a third of the wait for a large graph goes into scanning objects that stay alive.
OBJECTS_PER_COLLECTION = 200_000
