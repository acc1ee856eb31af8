"""Passes that merge ops, or move them to where their tensors are smaller."""
