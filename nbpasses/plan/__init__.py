"""The plan as data, with its checker, its map and its explanations."""
