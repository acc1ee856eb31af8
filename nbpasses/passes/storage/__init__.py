"""Passes that let values share memory."""
