"""Give buffers their offsets in the arena."""
