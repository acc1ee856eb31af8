"""Thresholds that choose a kernel, its form, or a layout."""

# Fewer elements than this, side by side, leave most of a vector empty.
FEW = 8

FEW_PARTS = 4
MANY_LANES = 32
