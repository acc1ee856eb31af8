"""Runs Programs: their loading, threads and arena, and the Model that plans for each shape."""
