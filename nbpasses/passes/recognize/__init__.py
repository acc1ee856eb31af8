"""Passes that put back together what exporters took apart."""
