"""Build graphs by writing NumPy-like code."""

from nbpasses.builder.graph_builder import GraphBuilder
from nbpasses.builder.tensor import Tensor

__all__ = ["GraphBuilder", "Tensor"]
