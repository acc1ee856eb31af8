"""Thresholds of the floating-point rule, which docs/numbers.md states."""

# What magnifies a rounding.

#: A gain or an offset from which its operand must be exact. One rounding times this is 3e-5.
LARGE_GAIN = 512.0
#: A batch norm's mean within this many standard deviations of 0 cancels few digits.
NEAR_ZERO_DEVIATIONS = 16
#: A float32 total of more terms than this may be off by over 3e-4.
MAX_SUMMED_TERMS = 2**15
#: Winograd's results down to this share of the norm of a patch's products keep four digits or more.
WINOGRAD_LEAST_SHARE = 2.0**-10

# Telling trained weights from those that count, select or take differences.

#: Sums of small multiples of this are exact in float32, in any order.
EXACT_GRID = 2.0**-12
#: A bias below this may be an epsilon that guards a logarithm or a quotient.
MIN_TRAINED_BIAS = 1e-4
#: A filter in which a smaller share of the weights is not zero selects, more than it mixes.
MIN_TRAINED_DENSITY = 0.4
#: Enough of a filter's weights to tell which kind it is.
SAMPLED_TAPS = 256

# What may be folded or moved.

#: A larger factor, or one under its reciprocal, could take folded weights out of range.
MAX_FOLDED_FACTOR = 1e20
#: A larger shift may be there to round.
MAX_FOLDED_SHIFT = 1e6
#: A shift whose terms are within this many times the next layer's bias rounds it by under 1e-5.
MAX_SHIFT_TO_BIAS = 64
#: A larger factor on queries or keys, or one under its reciprocal, may keep the scores in range.
MAX_ATTENTION_FACTOR = 1e6
#: In `x * sigmoid(slope * x)`, a slope beyond this either way could overflow or lose digits.
MAX_SILU_SLOPE = 10
#: A constant matches a formula's within this ratio, since files keep only so many digits.
CONSTANT_TOLERANCE = 1e-5
