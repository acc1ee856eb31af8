"""How many plans a chart of memory against an input's size may take."""

# The largest size that fits is found to one part in this many; each halving would take a plan more.
RESOLUTION = 64
# A guess is at most this many times the largest size planned so far, as large sizes plan slowly.
LONGEST_LEAP = 8
# The sizes that are charted, as shares of the largest that fits. One past it shows the slope.
CHARTED_SHARES = (1.25, 0.75, 0.5, 0.25, 0.06)
# Where no budget ends the chart, it runs to this many times the first size.
UNBOUNDED_REACH = 8
#: A guessed limit that a model or its budget refuses is divided by this. Each try may be a search.
GUESS_DIVISOR = 4
