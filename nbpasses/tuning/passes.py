"""Thresholds of the passes that rewrite a graph. Those that guard rounding are in `numbers`."""

# How far a pass looks. These keep its time linear in the size of the graph.

#: Ops in a chain of views or of scalar arithmetic. No formula that exporters write is longer.
MAX_CHAIN_OPS = 8
#: Ops behind one tile, or behind a mask or a table of indices whose contents a pass computes.
MAX_TRACED_OPS = 96
#: Elements in any tensor that a pass computes so: enough for a mask over 2,048 tokens.
MAX_EVALUATED_ELEMENTS = 2**22

# Constants.

#: Constant folding stores a broadcast of up to this many elements. Larger ones stay views.
MAX_FOLDED_GROWTH = 4096
#: Weights up to this many elements are compared by contents, since files repeat small constants.
MAX_COMPARED_ELEMENTS = 8

# When moving an op, or tiling a value, is worth its extra steps.

#: A smaller value is not tiled: the extra steps cost more than its bytes are worth.
MIN_TILED_BYTES = 64 * 1024
#: A tensor this many times smaller than another does not set the peak beside it.
OFF_PEAK_RATIO = 8
#: Attention runs in up to this many groups of heads. Each group reads the layer's input again.
MAX_HEAD_GROUPS = 4

# Turning an image, so that bands go along its longer side.

#: The least ratio of width to height. Nearer to square, a band saves little by turning.
MIN_TURNED_ASPECT = 3.0
#: The most that may suffer by it: of all elements, in images too narrow for the kernels; or of the
#: largest value, in one that must be whole to be turned back. Without it, ocr_cls is 7% slower.
MAX_TURNING_DRAWBACK = 1 / 3

# Writing an op as others.

#: A max pool's indices take a comparison for each tap, which beats NumPy for up to 3x3.
MAX_ARGMAX_TAPS = 9
#: Padding and resizing read a table of sources, which outweighs the arena along a longer axis.
#: At twice this, tasnet holds 1.5 MB more.
LONG_SIGNAL = 2**14
#: A very long inner axis is summed in at most this many parts, each of which is a step.
MAX_PARTIAL_SUMS = 256
#: A pool of open sizes with no kernel takes an op for each bin or tap of an axis, up to this many.
MAX_OPEN_BINS = 16
