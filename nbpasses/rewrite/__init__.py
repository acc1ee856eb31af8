"""What passes are made of: base classes, the registry, managers, patterns and the record."""

from nbpasses.rewrite.base import NodePass, Pass
from nbpasses.rewrite.detector import GraphPatternDetector, Match
from nbpasses.rewrite.edits import (
    erase,
    opaque_use,
    other_use,
    remove_unused,
    replace,
    take_over,
)
from nbpasses.rewrite.exactness import precision_of
from nbpasses.rewrite.managers import DfgPassManager, NodePassManager, PassManager
from nbpasses.rewrite.record import Argument, Note, Record
from nbpasses.rewrite.registry import PASSES, PassLike, make_pass, register_pass
from nbpasses.rewrite.result import PassResult, PassStep

__all__ = [
    "PASSES",
    "Argument",
    "DfgPassManager",
    "GraphPatternDetector",
    "Match",
    "NodePass",
    "NodePassManager",
    "Note",
    "Pass",
    "PassLike",
    "PassManager",
    "PassResult",
    "PassStep",
    "Record",
    "erase",
    "make_pass",
    "opaque_use",
    "other_use",
    "precision_of",
    "register_pass",
    "remove_unused",
    "replace",
    "take_over",
]
