"""Rewrites that change what a graph takes and gives, which no pass may do."""

from nbpasses.rewrite.interface.outputs import Outputs, with_outputs
from nbpasses.rewrite.interface.pairing import Carry
from nbpasses.rewrite.interface.state import with_state

__all__ = ["Carry", "Outputs", "with_outputs", "with_state"]
