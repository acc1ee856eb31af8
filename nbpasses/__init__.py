"""See where a neural network's inference memory goes, and shrink it."""

from nbpasses import passes, zoo
from nbpasses.analysis import Liveness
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
from nbpasses.formats import Program, load, save
from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import register_op, verify, with_shapes
from nbpasses.rewrite import (
    DfgPassManager,
    GraphPatternDetector,
    NodePass,
    NodePassManager,
    Pass,
    PassManager,
    make_pass,
    register_pass,
)
from nbpasses.runtime.comparison import check_passes
from nbpasses.runtime.model import Model, compile
from nbpasses.runtime.reference import interpret
from nbpasses.runtime.sizing import frontier, largest_fit

__all__ = [
    "BudgetError",
    "DfgPassManager",
    "Error",
    "FormatError",
    "Graph",
    "GraphBuilder",
    "GraphError",
    "GraphPatternDetector",
    "InputError",
    "Liveness",
    "Model",
    "Node",
    "NodePass",
    "NodePassManager",
    "Pass",
    "PassError",
    "PassManager",
    "PlanError",
    "Program",
    "ShapeError",
    "UnsupportedError",
    "Value",
    "check_passes",
    "compile",
    "frontier",
    "interpret",
    "largest_fit",
    "load",
    "make_pass",
    "passes",
    "register_op",
    "register_pass",
    "save",
    "verify",
    "with_shapes",
    "zoo",
]
