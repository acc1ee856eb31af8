"""Run nodes on their NumPy references."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from nbpasses.errors import InputError
from nbpasses.ir import Array, Graph, Node, Value, Weight
from nbpasses.ops.registry import OPS, Op, is_builtin

_HELD: ContextVar[dict[Weight, Array]] = ContextVar("held weights")


def evaluate(node: Node, inputs: Sequence[Array]) -> list[Array]:
    """The node's results, which may be views of its inputs."""
    op, own = OPS[node.op], len(node.operands)
    inputs = inputs if node.regions else widened(op, inputs)
    rest = iter(inputs[own:])
    attrs = node.attrs | {name: op.attribute_from(name, next(rest)) for name in node.dynamic_attrs}
    if node.regions:
        attrs["regions"] = node.regions
    try:
        with np.errstate(all="ignore"):
            results = op.reference(*inputs[:own], **attrs)
            for step in node.epilogue:
                operands = [results, next(rest)] if step.binary else [results]
                operands = operands[:: -1 if step.swapped else 1]
                results = OPS[step.op].reference(*operands, **step.attrs)
            if not isinstance(results, tuple | list):
                results = [results]
            return [
                np.asarray(result, None if _holds_labels(result) else value.dtype)
                for result, value in zip(results, node.outputs, strict=False)
            ]
    except (ArithmeticError, LookupError, MemoryError, TypeError, ValueError) as error:
        raise InputError(f"`{node.name}` ({node.op}) cannot run on its inputs: {error}") from error


def widened(op: Op, inputs: Sequence[Array]) -> Sequence[Array]:
    """float16 as float32: NumPy's arithmetic on it is slow, and its sums overflow."""
    if op.moves or not is_builtin(op):
        return inputs
    return [x.astype(np.float32) if x.dtype == np.float16 else x for x in inputs]


def _holds_labels(result: object) -> bool:
    return isinstance(result, str) or (isinstance(result, np.ndarray) and result.dtype == object)


def evaluate_graph(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    return graph_function(graph)(inputs)


def graph_function(graph: Graph) -> Callable[[Sequence[Array]], list[Array]]:
    """From the graph's inputs to its outputs. Each array is dropped after its last reader."""
    nodes = graph.nodes
    last_reader = {value: node for node in nodes for value in node.inputs}

    def function(inputs: Sequence[Array]) -> list[Array]:
        arrays = dict(zip(graph.inputs, inputs, strict=True))

        def read(value: Value) -> Array:
            return _array_of(value.weight) if value.weight else arrays[value]

        for node in nodes:
            results = evaluate(node, [read(value) for value in node.inputs])
            arrays.update(zip(node.outputs, results, strict=True))
            for value in node.inputs:
                if last_reader[value] is node and not graph.is_output(value):
                    arrays.pop(value, None)
        return [read(value) for value in graph.outputs.values()]

    return function


@contextmanager
def weights_held() -> Iterator[None]:
    """Inside, each weight is read or computed once, and not again in each iteration of a loop."""
    token = _HELD.set(_HELD.get({}))
    try:
        yield
    finally:
        _HELD.reset(token)


def _array_of(weight: Weight) -> Array:
    held = _HELD.get({})
    if weight not in held:
        held[weight] = weight.array()
    return held[weight]
