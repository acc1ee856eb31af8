"""Each kind of kernel: the ops that it takes, its cost, its launch and its code."""
