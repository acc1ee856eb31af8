"""Passes that remove or merge reshapes, transposes and gathers."""
