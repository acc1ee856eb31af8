"""Scripts that write model files. Each runs in its own process, some under Paddle 2."""
