"""See where a neural network's inference memory goes, and shrink it."""

from nbpasses import zoo
from nbpasses.builder import GraphBuilder
from nbpasses.errors import (
    BudgetError,
    Error,
    FormatError,
    GraphError,
    InputError,
    PassError,
    PlanError,
    ShapeError,
    UnsupportedError,
)
from nbpasses.formats import load
from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import register_op, verify, with_shapes
from nbpasses.runtime.reference import interpret

__all__ = [
    "BudgetError",
    "Error",
    "FormatError",
    "Graph",
    "GraphBuilder",
    "GraphError",
    "InputError",
    "Node",
    "PassError",
    "PlanError",
    "ShapeError",
    "UnsupportedError",
    "Value",
    "interpret",
    "load",
    "register_op",
    "verify",
    "with_shapes",
    "zoo",
]
