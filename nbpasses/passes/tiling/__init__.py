"""Passes that make a value part by part."""
