"""Passes that choose a form of a tensor that needs fewer copies, or that streams."""
