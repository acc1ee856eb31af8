"""Which function lowers each op."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from nbpasses.ir import Node
from nbpasses.ops import OPS, op_of

if TYPE_CHECKING:
    from nbpasses.kernels.lowering.state import Lowering


#: Adds the node's steps and returns True, or adds none and returns False to leave it to NumPy.
Lower = Callable[["Lowering", Node], bool]


class Rule(NamedTuple):
    lower: Lower
    any_dtype: bool
    channels_last: bool
    takes_empty: bool


# By reference too: an op that is declared again is not the one that the kernel computes.
_RULES: dict[tuple[str, Callable[..., Any]], Rule] = {}


def lowers(
    *ops: str, any_dtype: bool = False, channels_last: bool = False, takes_empty: bool = False
) -> Callable[[Lower], Lower]:
    """Have the function lower these ops, where their shapes are known.

    It is given only float32 nodes, unless it takes `any_dtype`, and no empty tensor, unless it
    `takes_empty`. With `channels_last`, whatever makes the first operand is asked for that layout.
    """

    def declare(lower: Lower) -> Lower:
        for name in ops:
            if name not in OPS:
                raise ValueError(f"`{lower.__name__}` lowers `{name}`, which is not a declared op")
            key = name, OPS[name].reference
            if key in _RULES and (other := _RULES[key].lower.__module__) != lower.__module__:
                raise ValueError(f"`{name}` is already lowered by {other}")
            _RULES[key] = Rule(lower, any_dtype, channels_last, takes_empty)
        return lower

    return declare


def rule_of(node: Node) -> Rule | None:
    op = op_of(node)
    return None if op is None else _RULES.get((node.op, op.reference))


def dtypes_of(node: Node) -> set[str]:
    """Those of its operands and results, but not of tensors that only give attributes."""
    attributes = node.dynamic_values.values()
    return {value.dtype.name for value in node.inputs + node.outputs if value not in attributes}
