"""What keeps the explorer quick to answer."""
