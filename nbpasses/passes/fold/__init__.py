"""Passes that move or merge arithmetic, so that there are fewer steps."""
