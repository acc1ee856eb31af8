"""Passes that order and repeat ops, so that less is live at once."""
