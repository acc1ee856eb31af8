"""Thresholds of the state that a model carries."""

#: Each cache reserves this many addresses, which take no memory until they are written. That is
#: 4,096 tokens of 1,024 floats, and a thousand states of a hundred caches still fit in 2 TiB.
LEAST_CACHE_BYTES = 16 * 2**20
#: A cache that outgrows its addresses moves once, to this many times its size.
CACHE_GROWTH = 8
