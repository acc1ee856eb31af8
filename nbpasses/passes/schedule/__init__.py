"""Passes that order ops, and that mark what the planner may do."""
