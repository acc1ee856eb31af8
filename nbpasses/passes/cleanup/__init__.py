"""Passes that remove, fold and merge what a model's file leaves behind."""
