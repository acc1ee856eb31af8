"""What `quantize` trades: error against time and size, and its own effort."""

# -- Formats

#: Codes that share a scale, in 4 bits. With float16 scales that is 4.5 bits a weight.
WEIGHT_BLOCK = 32
#: Without samples, bytes also get a scale for each block: one for each filter is too coarse where
#: a layer's channels differ much in size. Longer blocks cost the kernels less.
BYTE_BLOCK = 64
#: Channels of an activation that share a scale, where one for the whole row is too coarse.
ROW_BLOCK = 32
#: Tried in turn as the code of a block's largest weight. Beyond 8 that weight is clipped.
LARGEST_CODES = (7.0, 7.4, 7.7, 8.0, 8.3, 8.7)
#: A table with less than this share of the weights keeps 8 bits. Such tables hold positions or
#: angles, which every token meets, and there is little to gain.
MINOR_TABLE = 0.02
#: A matrix with this many filters to a channel scores a vocabulary, and keeps 8 bits: its errors go
#: straight into the choice of a word. In 4 bits, SmolLM2's perplexity is 12% higher.
VOCABULARY_SHAPE = 16
#: Elements rounded at a time, so that the passes over them stay in the cache.
ROUNDED_AT_ONCE = 2**16

# -- Fitting to samples

#: Columns among which rounding errors are traded. The work grows with its square.
FEEDBACK_COLUMNS = 512
#: The share of its diagonal that is added to the inputs' covariance, if it has as many columns as
#: there are rows of samples. With less, the codes fit the samples better and other inputs worse.
DAMPING = 0.2
#: A channel counts as at least this share of the typical one: other inputs may wake it.
QUIET_CHANNEL = 0.1
#: Rows of each layer's input that are kept, and the most bytes for all layers together.
KEPT_ROWS, KEPT_BYTES = 2560, 2**29
#: One row in this many is left out of the fit, to compare the formats on.
ROWS_TO_A_CHECK = 5

# -- The search

#: What a share of the footprint is worth, beside the same share of the time.
BYTES_WORTH = 0.5
#: Seconds of the cost model for measuring sensitivities, and for each run over the samples.
PROBING_SECONDS, SWEEP_SECONDS = 20.0, 4.0
#: The most samples that are fitted to, and again that are held out; and the most that are probed.
MOST_SAMPLES, MOST_PROBED = 64, 8
#: However slow the model, the error's spread is taken from this many samples, if there are as many.
LEAST_CHECKED = 4
#: A layer whose rounding never reached the outputs still counts for this share of its own error.
LEAST_GAIN = 0.01
#: The measured error must lie below the tolerance by this many standard errors, and by this share.
STANDARD_ERRORS, LEAST_MARGIN = 2.0, 0.2
#: The share, where one held-out sample says nothing of the spread.
BLIND_MARGIN = 0.4
#: Graphs that are compiled and measured, at most; and how many of them aim the next by proportion.
MOST_TRIALS, AIMED_TRIALS = 9, 3
#: The relative error at which to start, where the tolerance is in the user's own units.
FIRST_AIM = 0.02
#: Errors, evenly spaced in their logarithm, for which the best choice is worked out.
RUNGS = 200
#: A choice must save this share of the cost over the one with the next smaller error.
LEAST_SAVING = 0.005
