"""Run a graph on the NumPy references of its ops, and check what any run is given."""
