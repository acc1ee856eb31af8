"""Passes that only mark what the planner may do."""
