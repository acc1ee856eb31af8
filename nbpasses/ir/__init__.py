"""The SSA graph: a value has one producer and never changes; its storage is assigned apart."""

from nbpasses.ir.graph import Graph
from nbpasses.ir.node import Fused, Node, Source, Value
from nbpasses.ir.types import UNKNOWN, Array, Dim, DType, Shape, format_shape, is_static
from nbpasses.ir.weights import ArrayWeight, DerivedWeight, MissingWeight, Weight

__all__ = [
    "UNKNOWN",
    "Array",
    "ArrayWeight",
    "DType",
    "DerivedWeight",
    "Dim",
    "Fused",
    "Graph",
    "MissingWeight",
    "Node",
    "Shape",
    "Source",
    "Value",
    "Weight",
    "format_shape",
    "is_static",
]
