"""Thresholds of op ordering, recomputation, the search for loops, and packing.

A network named in a reason is one of `python -m benchmarks.survey`, and shows what the value earns.
"""

# --- Live bytes ---

# A wait between two uses is long if a barrier falls in it, or more ops than this. A loop seldom
# spans so many, so the value is then held whole. With barriers alone, tasnet needs 75% more.
LONG_WAIT_OPS = 20
# A sum of no more rows than this, such as of a token's experts, is not a pool and not a barrier.
LEAST_POOLED_ROWS = 8
# One tensor is narrower than another if it is smaller by this factor. Only then is it worth moving,
# not fusing or repeating an op in order to hold the one in place of the other.
NARROWING_FACTOR = 2
# Beside the large tensors, this share is not worth tiling or rematerialising, and may be held whole
# or early. Were such small tensors rematerialised, gpt_neox_batch2 would need 22% more.
NEGLIGIBLE_SHARE = 1 / 16
# Attention's queries are made in bands only if they are this share of the large tensors, because
# each band reads the projection's weights again. Banding them all slows gpt2 by 9%.
LEAST_BANDED_QUERIES = 1 / 4

# --- Ordering ---

# The beam search's order must lower the peak by this share, since it may split chains that the
# plain order keeps together for streaming. At 0.03, yolo needs 14% more.
LEAST_PEAK_GAIN = 0.1
# The beam search keeps this many orders, and extends each by as many ready ops. Its time goes with
# the square of this.
BEAM_WIDTH = 6
# The beam search and the backtracking packer keep a bit for each op or buffer in each state, so
# their time is quadratic. They are skipped for more than this many.
MOST_SEARCHED_ITEMS = 1000

# --- Recomputation ---

# The default `extra_work` of `recompute_pass`: what it may add with no search, as a share of the
# graph's work. It is just under the time that the planner gives up for streaming.
DEFAULT_EXTRA_WORK = 0.07
# The pass must save this share of the held bytes; a quarter, less a margin for small tensors.
# Smaller savings are left to the planner, which prices them. Taking them costs gmlp 5% of arena.
LEAST_SURE_SAVING = 0.24
# Where the pass saves this share, it may add as large a share again to `extra_work`. That repays
# for focalnet, but at 0.48 ocr_rec_batch6 is 6% slower.
LARGE_SAVING = 0.5
# Streaming seldom needs less than this share of the largest tensor, so the pass stops there. Going
# on slows deeplab_v3 by 7% and saves nothing.
STREAMED_SHARE = 1 / 3
# Storing an element and loading it again takes about as long as this many operations. Ignoring it
# slows efficientnet by 4%.
FLOPS_PER_STORED_ELEMENT = 20
# Identical blocks peak at the same size, so the overall peak falls only once each has been
# rematerialised. This many are tried without a gain; with 1, wav2vec2 needs 13 times its arena.
REMATERIALISATION_PATIENCE = 5
# Each rematerialisation analyses the whole graph again, so a cap keeps planning linear.
MOST_REMATERIALISATIONS = 48
# The longest chain that is recomputed, without its views. Trying each length is quadratic in this.
MOST_RECOMPUTED_OPS = 12

# --- The search for loops ---

# The most steps in a loop, and so the furthest that a step is moved to be out of its way. Pricing
# takes time in proportion, and longer loops save nothing more.
LONGEST_LOOP = 64
# A loop stores each step's row for each iteration, so a longer signal gets taller bands.
MOST_ITERATIONS = 2**15
# The heights that are priced, in rows. With powers of 2 alone, ocr_rec_batch6 needs 35% more.
BAND_HEIGHTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 512, 1024, 4096)
# The items of a batch that are tried in one slice. Each is a whole lowering and search, and large
# slices differ little in time.
SLICE_SIZES = (2, 4, 8, 16, 64, 256, 1024)
# The frontier is sampled at this many limits on memory. With half as many, unet needs 24% more.
FRONTIER_SAMPLES = 48
# Above 1, this crowds those limits towards the least, where the default plan lies. Evenly spaced,
# inception_v3 needs 11% more.
FRONTIER_SKEW = 1.5
# A loop that fills more than this share of a limit may pack badly and pass it.
TIGHT_LOOP_SHARE = 0.85
# Such a loop counts as slower by this share. Without that, resnest needs 14% more.
TIGHT_LOOP_PENALTY = 0.05
# The shifts of successive takeovers add up along a network, so the search counts each this many
# times. Counted once, shufflenet_v2 needs 15% more.
TAKEOVER_DRIFT = 4
# Batch-parallel plans are priced only if a thread's part of the mean step is shorter than this.
# Longer steps hide the cost of synchronising; without it, squeezenet_batch4 needs 60% more.
SHORT_STEP_SECONDS = 40e-6
# Each thread of a batch-parallel plan reads all the weights, so they must fit the shared cache.
SHARED_CACHE_BYTES = 32 * 2**20

# --- Packing ---

# First fit is repeated up to this many times to reach the bound. With one try, bit needs 24% more.
FIRST_FIT_ATTEMPTS = 12
# After each try, a group that ended above the bound is ranked as if it were this much larger.
FIRST_FIT_PROMOTION = 1.6
# First fit looks up neighbours in buckets of this many steps, which keeps it linear.
STEPS_PER_BUCKET = 32
# The greedy packer indexes this many buffers in one bit set, whose tables take the square of it.
# Among fewer candidates, one NumPy scan is faster than asking each set.
BUFFERS_PER_BIT_SET = 2048
# Backtracking steps for each buffer, scaled by the square of the space at stake. A network's sparse
# chain gets few, and they save levit 2.5%.
PACKING_STEPS_PER_BUFFER = 60
# The cap on backtracking steps times sections, which is a few seconds.
MOST_PACKING_WORK = 50_000_000
# The share of a section's blame for dead ends that the next attempt keeps, so that old ones fade.
# With no fading, two more of MiniMalloc's hard instances miss their bound.
BLAME_DECAY = 0.7
# Every other attempt aims for a modest gain, leaving at least this share of the waste. With 0,
# MiniMalloc's instance D needs 2.5% more.
LEAST_WASTE_LEFT = 0.3
