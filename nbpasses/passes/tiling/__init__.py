"""Passes that make a value tile by tile, or turn it so that the planner can make it in bands."""
