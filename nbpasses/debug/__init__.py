"""Stepping, profiling, poisoning and comparing runs."""
