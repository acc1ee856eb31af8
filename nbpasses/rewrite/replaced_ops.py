"""Built-in passes on a vocabulary in which a user has replaced some ops.

Passes know ops by name, and take each name to mean the built-in op. So they must neither recognise
a replaced op, nor make one.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from nbpasses.errors import Error
from nbpasses.ir import Graph
from nbpasses.ops.registry import OPS, REPLACED, is_builtin
from nbpasses.rewrite.base import Pass
from nbpasses.rewrite.record import Argument, Record

_ALIAS = "replaced."


def run_around_replaced_ops(each: Pass, graph: Graph, record: Record) -> None:
    """The pass runs on a copy first, to see whether it would make a replaced op."""
    names = {name for name in REPLACED if not is_builtin(OPS[name])}
    with _under_aliases(graph, names):
        trial = graph.copy()
        try:
            _run(each, trial, Record(each.name, Argument(trial)))
            made = names & _ops_in(trial)
        except Error:  # The user's op need not take the attributes of the built-in one.
            made = names
        if made:
            record.refused(None, f"it would make `{min(made)}`, which you have replaced")
        else:
            _run(each, graph, record)


def _run(each: Pass, graph: Graph, record: Record) -> None:
    for block in graph.walk() if each.runs_in_regions else [graph]:
        each.run(block, record)


def _ops_in(graph: Graph) -> set[str]:
    nodes = [node for block in graph.walk() for node in block.nodes]
    return {node.op for node in nodes} | {step.op for node in nodes for step in node.epilogue}


@contextmanager
def _under_aliases(graph: Graph, names: set[str]) -> Iterator[None]:
    """An alias stays declared, since a derived weight may name it."""
    OPS.update({_ALIAS + name: OPS[name] for name in names})
    _rename(graph, {name: _ALIAS + name for name in names})
    try:
        yield
    finally:
        _rename(graph, {_ALIAS + name: name for name in names})


def _rename(graph: Graph, names: dict[str, str]) -> None:
    for block in graph.walk():
        for node in block.nodes:
            node.op = names.get(node.op, node.op)
            node.epilogue = tuple(
                replace(step, op=names.get(step.op, step.op)) for step in node.epilogue
            )
