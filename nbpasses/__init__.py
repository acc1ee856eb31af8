"""See where a neural network's inference memory goes, and shrink it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nbpasses import passes, zoo
from nbpasses.analysis import Liveness
from nbpasses.builder import GraphBuilder
from nbpasses.debug.comparison import check_passes, output_errors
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
from nbpasses.reference.evaluation import interpret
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
from nbpasses.rewrite.interface import with_outputs, with_state
from nbpasses.rewrite.interface.cutting import cut_before
from nbpasses.runtime.growth import growth
from nbpasses.runtime.model import Model, compile
from nbpasses.runtime.sizing import frontier, largest_fit
from nbpasses.runtime.state import State

if TYPE_CHECKING:
    from nbpasses import render, widgets
    from nbpasses.quantization import quantize
    from nbpasses.render import draw, report, side_by_side
    from nbpasses.runtime.session import InferenceSession
    from nbpasses.widgets import explore

__all__ = [
    "BudgetError",
    "DfgPassManager",
    "Error",
    "FormatError",
    "Graph",
    "GraphBuilder",
    "GraphError",
    "GraphPatternDetector",
    "InferenceSession",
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
    "State",
    "UnsupportedError",
    "Value",
    "check_passes",
    "compile",
    "cut_before",
    "draw",
    "explore",
    "frontier",
    "growth",
    "interpret",
    "largest_fit",
    "load",
    "make_pass",
    "output_errors",
    "passes",
    "quantize",
    "register_op",
    "register_pass",
    "render",
    "report",
    "save",
    "side_by_side",
    "verify",
    "widgets",
    "with_outputs",
    "with_shapes",
    "with_state",
    "zoo",
]

# The layers that display things are loaded when they are first used.
_LAZY = {"draw": "render", "report": "render", "side_by_side": "render", "explore": "widgets"}
_LAZY["InferenceSession"] = "runtime.session"  # It imports onnx.
_LAZY["quantize"] = "quantization"

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _LAZY:
            return getattr(import_module(f"nbpasses.{_LAZY[name]}"), name)
        if name in _LAZY.values():
            return import_module(f"nbpasses.{name}")
        raise AttributeError(f"module 'nbpasses' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
