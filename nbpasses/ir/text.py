"""The readable text form."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from nbpasses.ir.types import format_shape

if TYPE_CHECKING:
    from nbpasses.ir.graph import Graph
    from nbpasses.ir.node import Node, Value


def value_text(value: Value) -> str:
    shared = f" @{value.storage}" if value.storage != value.name else ""
    return f"{value.name}: {value.dtype.name}{format_shape(value.shape)}{shared}"


def attrs_text(attrs: Mapping[str, Any]) -> list[str]:
    return [
        f"{key}={value:.6g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in attrs.items()
    ]


def node_text(node: Node) -> str:
    arguments = [value.name for value in node.operands] + attrs_text(node.attrs)
    arguments += [f"{key}=<{value.name}>" for key, value in node.dynamic_values.items()]
    line = f"{', '.join(map(value_text, node.outputs))} = {node.op}({', '.join(arguments)})"
    for step, operand in node.fused_steps():
        operands = ["_"] if operand is None else ["_", operand.name]
        arguments = operands[:: -1 if step.swapped else 1] + attrs_text(step.attrs)
        line += f" | {step.op}({', '.join(arguments)})"
    return line


def graph_lines(graph: Graph, indent: str = "") -> Iterator[str]:
    yield f"{indent}graph {graph.name}({', '.join(map(value_text, graph.inputs))}):"
    for node in graph.nodes:
        yield f"{indent}  {node_text(node)}"
        for region in node.regions:
            yield from graph_lines(region, indent + "    ")
    results = (
        name if name == value.name else f"{name}={value.name}"
        for name, value in graph.outputs.items()
    )
    yield f"{indent}  return {', '.join(results)}"
