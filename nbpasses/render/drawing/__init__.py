"""A graph becomes items, the items a tree of blocks, its open part a scene, and that a picture."""
