"""Real models, their inputs, the peer runtimes, and the harness that compares them."""
