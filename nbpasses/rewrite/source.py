"""Passes as source code: how to spell one, and what a user's definition has since become."""

import ast
import dataclasses
import dis
import inspect
import linecache
import sys
from collections import defaultdict
from types import CodeType, FunctionType
from typing import Any

from nbpasses.rewrite.base import Pass
from nbpasses.rewrite.registry import PASSES


def definition_of(kind: type[Pass]) -> Any:
    """What the user wrote: a function, or the class itself."""
    return getattr(kind, "function", kind)


def variable_of(kind: type[Pass]) -> str | None:
    """The global variable, of the notebook or of the pass's own module, that holds the pass."""
    definition = definition_of(kind)
    for module in ("__main__", kind.__module__):
        for name, held in globals_of(module).items():
            if held is definition and not name.startswith("_"):  # IPython keeps results in `_1`.
                return name
    return None


def globals_of(module: str) -> dict[str, Any]:
    return getattr(sys.modules.get(module), "__dict__", {})


def globals_read(kind: type[Pass]) -> list[object]:
    """The globals that a pass names, directly or through functions and classes of its module."""
    found = [definition_of(kind)]
    for held in found:
        if getattr(held, "__module__", None) != kind.__module__:
            continue
        members = vars(held).values() if isinstance(held, type) else [held]
        for function in filter(inspect.isfunction, members):
            names = [name for name in _names(function.__code__) if name in function.__globals__]
            for other in (function.__globals__[name] for name in names):
                if all(other is not known for known in found):
                    found.append(other)
    return found


def _names(code: CodeType) -> list[str]:
    """Less those that the code sets itself, such as a count of its calls."""
    codes, uses = [code], defaultdict[str, list[str]](list)
    for nested in codes:
        codes += filter(inspect.iscode, nested.co_consts)
        for instruction in dis.get_instructions(nested):
            uses[instruction.opname].append(instruction.argval)
    return [name for name in uses["LOAD_GLOBAL"] if name not in uses["STORE_GLOBAL"]]


def chosen_options(each: Pass) -> dict[str, Any]:
    """Those that differ from their defaults. They are compared as text, as arrays have no `==`."""
    defaults = {option.name: repr(default_of(option)) for option in dataclasses.fields(each)}
    given = {
        option.name: getattr(each, option.name)
        for option in dataclasses.fields(each)
        if option.init
    }
    return {name: value for name, value in given.items() if repr(value) != defaults[name]}


def default_of(option: dataclasses.Field[Any]) -> Any:
    """`dataclasses.MISSING` for a required option."""
    factory = option.default_factory
    return option.default if factory is dataclasses.MISSING else factory()


def pass_code(each: Pass) -> str:
    """The pipeline entry, as Python, that rebuilds the pass."""
    kind, options = type(each), chosen_options(each)
    if PASSES.get(each.name) is kind:
        head = f'"{each.name}"'
    elif kind.__name__ == "<lambda>":
        head = variable_of(kind) or _lambda_source(definition_of(kind))
    else:
        head = variable_of(kind) or kind.__name__
    return f"({head}, {options!r})" if options else head


def _lambda_source(function: FunctionType) -> str:
    """`...` stands for a lambda whose source is gone, as one from `eval` is."""
    code = function.__code__
    places = set(code.co_positions())
    for node in ast.walk(ast.parse("".join(linecache.getlines(code.co_filename)))):
        # A line may hold several. An instruction of this one starts where its own body lies.
        if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno:
            parts = (part for part in ast.walk(node.body) if isinstance(part, ast.expr))
            if any(
                (p.lineno, p.end_lineno, p.col_offset, p.end_col_offset) in places for p in parts
            ):
                return ast.unparse(node)
    return "..."
