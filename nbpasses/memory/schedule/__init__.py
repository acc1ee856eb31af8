"""Choose the loops of bands, and the slices of a batch."""
