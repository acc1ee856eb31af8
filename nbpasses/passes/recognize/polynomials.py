"""Arithmetic with constant numbers, seen through the many ways in which exporters write it."""

import math
from collections.abc import Sequence

from numpy.polynomial import polynomial

from nbpasses.ir import Node, Value
from nbpasses.ops import attrs_of, scalar
from nbpasses.passes.cleanup.identity import fits_rank
from nbpasses.tuning.numbers import CONSTANT_TOLERANCE
from nbpasses.tuning.passes import MAX_CHAIN_OPS

_ARITHMETIC = ("add", "subtract", "multiply", "divide", "scale", "square", "pow")


def plain_producer(value: Value, *ops: str) -> Node | None:
    """The node that makes `value`, if it is one of `ops` with nothing fused or unknown."""
    node = value.producer
    return node if node and node.op in ops and not (node.epilogue or node.dynamic_attrs) else None


def number_beside(number: Value, x: Value) -> float | None:
    """The constant in `number`, if using it with `x` keeps the shape of `x`."""
    return scalar(number) if fits_rank(number, x) else None


def linear_step(value: Value) -> tuple[Value, float, float] | None:
    """`(x, factor, shift)` if one node makes `value = x * factor + shift`."""
    node = plain_producer(value, "add", "subtract", "multiply", "divide", "scale")
    if node is None or value.dtype.kind != "f":
        return None
    for x in node.inputs:
        terms = _applied(node, [_leaf(given, x) for given in node.inputs])
        if terms is not None and len(terms) == 2 and all(map(math.isfinite, terms)):
            return x, terms[1], terms[0]
    return None


def linear_sources(value: Value) -> list[Value]:
    """`value`, then each value that it follows from by multiplying and adding numbers."""
    chain = [value]
    while len(chain) < MAX_CHAIN_OPS and (step := linear_step(chain[-1])):
        chain.append(step[0])
    return chain


def coefficients(
    value: Value, x: Value, nodes: list[Node] | None = None, depth: int = MAX_CHAIN_OPS
) -> list[float] | None:
    """`value` as a polynomial in `x`, the constant first. The nodes between join `nodes`."""
    if (terms := _leaf(value, x)) is not None:
        return terms
    node = plain_producer(value, *_ARITHMETIC)
    if node is None or depth == 0:
        return None
    if nodes is not None:
        nodes.append(node)
    return _applied(node, [coefficients(given, x, nodes, depth - 1) for given in node.inputs])


def are_close(terms: Sequence[float] | None, wanted: Sequence[float]) -> bool:
    """To the digits that files keep of their constants."""
    if terms is None or len(terms) != len(wanted):
        return False
    return all(
        math.isclose(a, b, rel_tol=CONSTANT_TOLERANCE) for a, b in zip(terms, wanted, strict=True)
    )


def _leaf(value: Value, x: Value) -> list[float] | None:
    if value is x:
        return [0.0, 1.0]
    number = number_beside(value, x)
    return [float(number)] if number is not None and math.isfinite(number) else None


def _applied(node: Node, operands: Sequence[list[float] | None]) -> list[float] | None:
    first, second = operands[0], operands[-1]
    if first is None or second is None:
        return None
    match node.op:
        case "add":
            terms = polynomial.polyadd(first, second)
        case "subtract":
            terms = polynomial.polysub(first, second)
        case "multiply" | "square":
            terms = polynomial.polymul(first, second)
        case "scale":
            attrs = attrs_of(node)
            terms = polynomial.polyadd([term * attrs["scale"] for term in first], attrs["bias"])
        case "divide" if len(second) == 1 and second[0]:
            return [term / second[0] for term in first]
        case "pow" if second in ([2], [3]):
            terms = polynomial.polypow(first, int(second[0]))
        case _:
            return None
    return [float(term) for term in terms]
