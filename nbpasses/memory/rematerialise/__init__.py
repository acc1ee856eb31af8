"""Choose the tensors that are computed twice in place of being kept."""
