"""Einstein summation."""

import string
from collections import Counter
from collections.abc import Sequence

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.ir import Array, Shape, Value
from nbpasses.ops.dims import broadcast, shape_of
from nbpasses.ops.elementwise import common_dtype
from nbpasses.ops.registry import register_op


def spelled_out(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """One letter for each axis of each operand and of the result, with no ellipsis."""
    left, arrow, result = "".join(equation.split()).partition("->")
    terms = left.split(",")
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    most = max(hidden)
    if not arrow:
        counts = Counter(letter for letter in left if letter.isalpha())
        result = "..." + "".join(sorted(letter for letter in counts if counts[letter] == 1))
    terms = [t.replace("...", spare[most - n : most]) for t, n in zip(terms, hidden, strict=True)]
    result, letters = result.replace("...", spare[:most]), set("".join(terms))
    well_formed = set(result) <= letters <= set(string.ascii_letters)
    if not well_formed or list(map(len, terms)) != list(ranks) or len(set(result)) < len(result):
        raise ShapeError(f"the equation {equation!r} does not fit the operands")
    return terms, result


def _shape(*operands: Value, equation: str) -> Shape:
    shapes = [shape_of(value) for value in operands]
    terms, result = spelled_out(equation, [len(shape) for shape in shapes])
    sizes: dict[str, Shape] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for letter, dim in zip(term, shape, strict=True):
            sizes[letter] = broadcast([sizes.get(letter, (1,)), (dim,)])
    return tuple(sizes[letter][0] for letter in result)


@register_op(shape=_shape, dtype=common_dtype)
def einsum(*operands: Array, equation: str) -> Array:
    terms, result = spelled_out(equation, [array.ndim for array in operands])
    return np.asarray(np.einsum(f"{','.join(terms)}->{result}", *operands, optimize=True))
