"""Layers on narrow numbers."""
