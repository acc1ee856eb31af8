"""Translate a step's chain of ops into the links that kernels interpret."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from nbpasses.kernels.common.chain import Chain, Code, LinkArgs
from nbpasses.kernels.common.mapping import mapping_for
from nbpasses.kernels.emit.records import Operand, float_word
from nbpasses.kernels.launch import Variant
from nbpasses.ops import OPS
from nbpasses.plan.constants import as_weight
from nbpasses.plan.steps import Link
from nbpasses.plan.tensors import Tensor

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


def _link(
    code: Code,
    a: float = 0,
    b: float = 0,
    kernel: int | Variant = 0,
    operand: Operand | None = None,
) -> LinkArgs:
    present = operand is not None
    return LinkArgs(code, float_word(a), float_word(b), kernel, present, operand or Operand())


def _call(variant: Variant, a: float = 0, operand: Operand | None = None) -> LinkArgs:
    return _link(Code.CALL, a, 0, variant, operand)


def _clip(min: float | None, max: float | None) -> list[LinkArgs]:
    return [_link(Code.CLIP, -math.inf if min is None else min, math.inf if max is None else max)]


# Any other op calls the mapping of its own name, with no parameter.
_UNARY: Mapping[str, Callable[..., list[LinkArgs]]] = {
    "cast": lambda dtype: [],  # Loads and stores convert.
    "scale": lambda scale, bias: [_link(Code.AFFINE, scale, bias or -0.0)],
    "clip": _clip,
    "relu": lambda: [_link(Code.RELU)],
    "relu6": lambda: _clip(0, 6),
    "round": lambda: [_link(Code.ROUND)],
    "hardsigmoid": lambda slope, offset: [_link(Code.AFFINE, slope, offset), *_clip(0, 1)],
    "hardswish": lambda: [_link(Code.HARDSWISH, 1 / 6, 0.5)],
    "leaky_relu": lambda alpha: [_link(Code.LEAKY_RELU, alpha)],
    "square": lambda: [_link(Code.SQUARE)],
    "elu": lambda alpha: [_call(mapping_for("elu", one_number=True), alpha)],
    "gelu": lambda approximate: [_call(mapping_for("gelu_tanh" if approximate else "gelu"))],
}


def _with_number(link: Link, number: float) -> LinkArgs:
    match link.op:
        case "add":
            return _link(Code.AFFINE, 1, number)
        case "subtract":
            return _link(Code.AFFINE, *((-1, number) if link.swapped else (1, -number)))
        case "multiply":
            return _link(Code.AFFINE, number, -0.0)
        case "divide" if not link.swapped:
            return _link(Code.DIVIDE, number)
    return _call(mapping_for(link.op, link.swapped, one_number=True), number)


def _with_operand(link: Link, operand: Operand) -> list[LinkArgs]:
    match link.op:
        case "subtract" if link.swapped:
            return [_link(Code.AFFINE, -1, -0.0), _link(Code.ADD, 1, operand=operand)]
        case "add" | "subtract":
            return [_link(Code.ADD, 1 if link.op == "add" else -1, operand=operand)]
        case "multiply":
            return [_link(Code.MULTIPLY, operand=operand)]
    return [_call(mapping_for(link.op, link.swapped), operand=operand)]


def _link_args(
    link: Link, inputs: Sequence[Tensor], locate: Callable[[Tensor], Operand]
) -> list[LinkArgs]:
    if link.operand is None:
        if link.op in _UNARY:
            return _UNARY[link.op](**{**OPS[link.op].defaults, **link.attrs})
        return [_call(mapping_for(link.op))]
    tensor = inputs[link.operand]
    if tensor.is_constant and tensor.nbytes == tensor.dtype.itemsize:
        return [_with_number(link, as_weight(tensor.view((), ())).array().item())]
    return _with_operand(link, locate(tensor))


def _held(binder: Binder, links: Sequence[LinkArgs]) -> Chain:
    table = [link._replace(kernel=link.kernel and binder.code(link.kernel)) for link in links]
    return Chain(binder.records(table), len(table)) if table else Chain()


def bind_operands(binder: Binder, tensors: Sequence[Tensor]) -> Chain:
    """A chain that is not applied: its links only say where operands are."""
    return _held(binder, [_link(Code.CALL, operand=binder.operand(tensor)) for tensor in tensors])


def bind_chain(
    binder: Binder,
    links: Sequence[Link],
    inputs: Sequence[Tensor],
    locate: Callable[[Tensor], Operand],
) -> Chain:
    """`inputs` are the step's inputs as this call sees them."""
    return _held(binder, [args for link in links for args in _link_args(link, inputs, locate)])
