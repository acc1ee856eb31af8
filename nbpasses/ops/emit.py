"""Add typed nodes to a graph: what the builder, the readers and the passes all call."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nbpasses.errors import GraphError
from nbpasses.ir import Fused, Graph, Node, Source, Value
from nbpasses.ops.facts import constant
from nbpasses.ops.inference import result_types, set_types
from nbpasses.ops.registry import OPS, Op


def emit(
    graph: Graph,
    op_name: str,
    operands: Sequence[Value],
    attrs: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    results: Sequence[str] | None = None,
    epilogue: Sequence[tuple[Fused, Value | None]] = (),
    regions: Sequence[Graph] = (),
    before: Node | None = None,
    scope: str | None = None,
    source: Source | None = None,
) -> Node:
    """Append a node, or put it `before` another, whose scope and source it then takes.

    An attribute may be a `Value`: it is read at once if it is a small weight, and is otherwise a
    dynamic attribute. `results` names the results; by default they are named after the node.
    On a `ShapeError` the graph is unchanged.
    """
    op = _find(op_name)
    try:
        op.signature.bind(*operands, **(attrs or {}), **({"regions": ()} if regions else {}))
    except TypeError as error:
        raise GraphError(f"{op_name}: {error}; it takes {_usage(op)}") from None
    fixed, dynamic_attrs = {}, {}
    for key, given in (attrs or {}).items():
        if not isinstance(given, Value):
            fixed[key] = _plain(given)
        elif given.weight is not None and (known := constant(given)) is not None:
            fixed[key] = op.attribute_from(key, known)
        else:
            dynamic_attrs[key] = given
    node = Node(
        op_name,
        name or op_name,
        [
            *operands,
            *dynamic_attrs.values(),
            *(value for _, value in epilogue if value is not None),
        ],
        {key: given for key, given in fixed.items() if given != op.defaults.get(key, ...)},
        dynamic_attrs=list(dynamic_attrs),
        epilogue=[step for step, _ in epilogue],
        regions=regions,
        scope=scope if scope is not None else before.scope if before else "",
        source=source or (before.source if before else None),
    )
    types = result_types(node, op, len(results) if results else None)
    graph.insert(node, (), before)
    if not results:
        results = (
            [node.name] if len(types) == 1 else [f"{node.name}.{i}" for i in range(len(types))]
        )
    node.outputs = tuple(
        graph.new_value(result, *kind) for result, kind in zip(results, types, strict=True)
    )
    for value in node.outputs:
        value.producer = node
    set_types(node, op, types)
    return node


def _find(op_name: str) -> Op:
    if op_name not in OPS:
        close = difflib.get_close_matches(op_name, OPS)
        hint = f"did you mean {' or '.join(close)}?" if close else "declare it with `register_op`"
        raise GraphError(f"there is no op `{op_name}`: {hint}")
    return OPS[op_name]


def _usage(op: Op) -> str:
    parameters = [p.replace(annotation=p.empty) for p in op.signature.parameters.values()]
    return str(op.signature.replace(parameters=parameters, return_annotation=op.signature.empty))


def _plain(attribute: Any) -> Any:
    """Attributes are hashable Python values."""
    if isinstance(attribute, np.ndarray | np.generic):
        attribute = attribute.tolist()
    if isinstance(attribute, list | tuple):
        return tuple(map(_plain, attribute))
    return attribute


def unfuse(graph: Graph) -> None:
    """Write each fused step of the graph and its regions as a node of its own, in place."""
    for block in graph.walk():
        for node in block.nodes:
            if not node.epilogue:
                continue
            steps, result, following = list(node.fused_steps()), node.output, block.after(node)
            block.set_inputs(node, node.inputs[: len(node.operands) + len(node.dynamic_attrs)])
            dtype = np.dtype(np.float32) if node.ends_in_bytes else result.dtype
            current = block.new_value(f"{result.name}.{node.op}", dtype, result.shape)
            node.epilogue, node.outputs, current.producer = (), (current,), node
            for step, operand in steps:
                operands = [current] if operand is None else [current, operand]
                last = emit(
                    block,
                    step.op,
                    operands[:: -1 if step.swapped else 1],
                    step.attrs,
                    name=f"{node.name}.{step.op}",
                    before=following,
                    scope=node.scope,
                )
                last.source, current = None, last.output
            last.outputs, result.producer, result.storage = (result,), last, result.name
