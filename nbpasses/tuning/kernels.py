"""Thresholds that choose a kernel, its form, or a layout. Each kind declares its own speed."""

# Fewer elements than this, side by side, leave most of a vector empty, so another axis fills it.
FEW_LANES = 8
# From this many on, an axis fills vectors well enough to be worth keeping, or making, innermost.
MANY_LANES = 32
# An axis this short, such as of coordinates or colours, is taken part by part and not as a line.
FEW_PARTS = 4
# A product or a copy of fewer pixels does not repay compiling a special form of its kernel.
MANY_PIXELS = 512
# A chain's arithmetic does not overlap its loads and stores. From this many elements on that
# shows, and a costly op gets a loop of its own.
LARGE_TENSOR = 2**16
# A float32 total of more terms than this may be off by over 1e-4, so it is summed more carefully.
LONG_SUM = 4096
# A table of taps may have this many entries whatever the size of its tensors.
SMALL_TABLE_ENTRIES = 2**15
# A pool is split by axes if that saves more taps than this, which storing the middle costs.
SEPARABLE_POOL_TAPS = 10

# A block of a product's pixels reads about this many bytes, so that they stay in the cache.
BLOCK_BYTES = 192 * 1024
# Fewer pixels in a block would not repay reading the weights; more gain nothing.
BLOCK_PIXELS = (60, 240)
# Up to this many rows, or one for each this many of its depth, a product does not repay a copy of
# a transposed operand.
FEW_DOT_ROWS = 12
# This few queries would leave most lanes empty, so attention puts the keys along them.
FEW_QUERIES = 8
# It prefetches this many keys ahead, or twice as many narrow ones. Without that, it reads a cold
# cache at half the speed.
PREFETCHED_KEYS = 24
# Its chunks of keys grow between these lengths: short ones skip more, and long ones stream faster.
CHUNK_KEYS = (128, 512)
# Heads that take turns on a chunk prefetch the next one, and both must stay in the cache.
SHARED_CHUNK_KEYS = 64
# Code for whole rows is compiled for each width, which repays only this share of a network's time.
WHOLE_ROWS_SHARE = 0.08
# A line with up to this many elements for each one that is kept is searched beside its neighbours.
SHORT_TOP_K_LINE = 128
# What repeats along a line, such as a signal's taps or the constants of a few channels, is written
# out for this many pixels: enough to fill a call's vectors, and few enough to stay in the cache.
TABLE_PIXELS = 256
# Lines that are woven together are all copied for this many elements, while those are in the cache.
WOVEN_ELEMENTS = 1024
# A line of up to this many vectors is transposed, as a reduction across its lanes would cost more.
TURNED_VECTORS = 4
# A long epilogue fills the core's window, so its loads are prefetched this many bytes ahead.
PREFETCH_BYTES = 4096
# Packed weights share mappings of this size. In huge pages, a decoder reads them about 5% faster.
SLAB_BYTES = 64 * 2**20
# The first has this much in small pages, so that a small model has no huge one half empty.
PLAIN_SLAB_BYTES = 24 * 2**20
# From this many bytes on, the C library's copy is faster: it does not first read what it replaces.
LIBRARY_COPY_BYTES = 16 * 1024

# With fewer channels, Winograd's transforms cost more than they save.
WINOGRAD_LEAST_CHANNELS = 16
# With fewer patches in an image, its larger weights take longer to read than the products save.
WINOGRAD_LEAST_PATCHES = 36
# Patches that overhang a thin image may compute at most this many times its results.
WINOGRAD_MOST_OVERHANG = 1.5
# For each size of patch, best first: the most in a block. Their scratch then stays in the cache.
WINOGRAD_BLOCKS = {4: 16, 2: 25}
# With fewer patches in a block, the weights are read too often.
WINOGRAD_LEAST_BLOCK = 6
# Transformed weights of up to this size stay in the cache, so smaller blocks cost nothing. With
# large blocks for all, densenet needs 3% more; with small ones, unet needs 18% more.
WINOGRAD_CACHED_BYTES = 2**20
# Narrow weights are transformed for this many channels at a time. Fewer would save scratch, but
# the sums are stored and loaded between them.
WINOGRAD_WIDENED_CHANNELS = 64
