"""Patterns, written as the Python that would compute them."""

import ast
import textwrap
from dataclasses import dataclass, field
from types import EllipsisType
from typing import Any

from nbpasses.errors import PassError

#: An operand: a role's name, `_` for anything, a number for that constant, or `...` for the rest.
Operand = str | float | EllipsisType
ANYTHING = "_"


@dataclass(frozen=True)
class OpRole:
    """`results = op(operands, attrs)`. With no `ops`, any op will do."""

    ops: frozenset[str]
    results: tuple[str, ...]
    operands: tuple[Operand, ...]
    attrs: dict[str, Any] = field(default_factory=dict)


def parse_pattern(text: str) -> list[OpRole]:
    """The op roles, each after those whose results it reads."""
    roles: list[OpRole] = []
    try:
        for statement in ast.parse(textwrap.dedent(text).strip()).body:
            if not isinstance(statement, ast.Assign | ast.Expr):
                raise ValueError(f"`{ast.unparse(statement)}` is not `result = op(operands)`")
            results = _names(statement.targets[0]) if isinstance(statement, ast.Assign) else ()
            _add_call(statement.value, results, roles)
    except (SyntaxError, ValueError) as error:
        raise PassError(f"cannot read the pattern {text!r}: {error}") from None
    made = [name for role in roles for name in role.results if name != ANYTHING]
    if not roles or len(set(made)) < len(made):
        raise PassError(f"the pattern {text!r} must hold an op, and assign each name once")
    return roles


def _names(tree: ast.expr) -> tuple[str, ...]:
    """The names in `a`, `a, b` or `a | b`."""
    if isinstance(tree, ast.Name):
        return (tree.id,)
    if isinstance(tree, ast.Tuple):
        return tuple(name for entry in tree.elts for name in _names(entry))
    if isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.BitOr):
        return _names(tree.left) + _names(tree.right)
    raise ValueError(f"`{ast.unparse(tree)}` is not a name")


def _add_call(call: ast.expr, results: tuple[str, ...], roles: list[OpRole]) -> str:
    if not isinstance(call, ast.Call):
        raise ValueError(f"`{ast.unparse(call)}` is not a call such as `add(x, y)`")
    operands = tuple(_operand(argument, roles) for argument in call.args)
    attrs = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    # `if_` and `while_` stand for the ops whose names Python reserves.
    ops = frozenset(name.rstrip("_") for name in _names(call.func)) - {""}
    results = results or (f"#{len(roles)}",)
    roles.append(OpRole(ops, results, operands, attrs))
    return results[0]


def _operand(tree: ast.expr, roles: list[OpRole]) -> Operand:
    if isinstance(tree, ast.Name):
        return tree.id
    if isinstance(tree, ast.Call):
        return _add_call(tree, (), roles)
    literal = ast.literal_eval(tree)
    if not isinstance(literal, int | float | EllipsisType):
        raise ValueError(f"`{ast.unparse(tree)}` is not a name, a call, a number or `...`")
    return literal
