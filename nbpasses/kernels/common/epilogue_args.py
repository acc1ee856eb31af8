"""Translate a step's epilogue into the records that kernels interpret."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from nbpasses.kernels.common.epilogue import ROUNDED, Code, Epilogue, EpilogueOpArgs
from nbpasses.kernels.common.mapping import mapping_for
from nbpasses.kernels.emit.elements import element_code
from nbpasses.kernels.emit.records import Operand, float_word
from nbpasses.kernels.launch import Variant
from nbpasses.ops import OPS
from nbpasses.plan.constants import as_weight
from nbpasses.plan.steps import EpilogueOp, Step
from nbpasses.plan.tensors import Tensor

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


def _epilogue_op(
    code: Code,
    a: float = 0,
    b: float = 0,
    kernel: int | Variant = 0,
    operand: Operand | None = None,
) -> EpilogueOpArgs:
    present = operand is not None
    return EpilogueOpArgs(code, float_word(a), float_word(b), kernel, present, operand or Operand())


def _call(variant: Variant, a: float = 0, operand: Operand | None = None) -> EpilogueOpArgs:
    return _epilogue_op(Code.CALL, a, 0, variant, operand)


def _clip(min: float | None, max: float | None) -> list[EpilogueOpArgs]:
    return [
        _epilogue_op(Code.CLIP, -math.inf if min is None else min, math.inf if max is None else max)
    ]


# Any other op calls the mapping of its own name, with no parameter.
_UNARY: Mapping[str, Callable[..., list[EpilogueOpArgs]]] = {
    "cast": lambda dtype: [],  # Loads and stores convert.
    "to_bytes": lambda scale, zero: [_epilogue_op(Code.DIVIDE, scale)] * (scale != 1),
    "scale": lambda scale, bias: [_epilogue_op(Code.AFFINE, scale, bias or -0.0)],
    "clip": _clip,
    "relu": lambda: [_epilogue_op(Code.RELU)],
    "relu6": lambda: _clip(0, 6),
    "round": lambda: [_epilogue_op(Code.ROUND)],
    "hardsigmoid": lambda slope, offset: [_epilogue_op(Code.AFFINE, slope, offset), *_clip(0, 1)],
    "hardswish": lambda: [_epilogue_op(Code.HARDSWISH, 1 / 6, 0.5)],
    "leaky_relu": lambda alpha: [_epilogue_op(Code.LEAKY_RELU, alpha)],
    "square": lambda: [_epilogue_op(Code.SQUARE)],
    "elu": lambda alpha: [_call(mapping_for("elu", one_number=True), alpha)],
    "gelu": lambda approximate: [_call(mapping_for("gelu_tanh" if approximate else "gelu"))],
}


def _with_number(epilogue_op: EpilogueOp, number: float) -> EpilogueOpArgs:
    match epilogue_op.op:
        case "add":
            return _epilogue_op(Code.AFFINE, 1, number)
        case "subtract":
            return _epilogue_op(
                Code.AFFINE, *((-1, number) if epilogue_op.swapped else (1, -number))
            )
        case "multiply":
            return _epilogue_op(Code.AFFINE, number, -0.0)
        case "divide" if not epilogue_op.swapped:
            return _epilogue_op(Code.DIVIDE, number)
    return _call(mapping_for(epilogue_op.op, epilogue_op.swapped, one_number=True), number)


def _with_operand(epilogue_op: EpilogueOp, operand: Operand) -> list[EpilogueOpArgs]:
    match epilogue_op.op:
        case "subtract" if epilogue_op.swapped:
            return [_epilogue_op(Code.AFFINE, -1, -0.0), _epilogue_op(Code.ADD, 1, operand=operand)]
        case "add" | "subtract":
            return [_epilogue_op(Code.ADD, 1 if epilogue_op.op == "add" else -1, operand=operand)]
        case "multiply":
            return [_epilogue_op(Code.MULTIPLY, operand=operand)]
    return [_call(mapping_for(epilogue_op.op, epilogue_op.swapped), operand=operand)]


def _epilogue_op_args(
    epilogue_op: EpilogueOp, inputs: Sequence[Tensor], locate: Callable[[Tensor], Operand]
) -> list[EpilogueOpArgs]:
    if epilogue_op.operand is None:
        if epilogue_op.op in _UNARY:
            return _UNARY[epilogue_op.op](**{**OPS[epilogue_op.op].defaults, **epilogue_op.attrs})
        return [_call(mapping_for(epilogue_op.op))]
    tensor = inputs[epilogue_op.operand]
    if tensor.is_constant and tensor.nbytes == tensor.dtype.itemsize:
        return [_with_number(epilogue_op, as_weight(tensor.view((), ())).array().item())]
    return _with_operand(epilogue_op, locate(tensor))


def _held(binder: Binder, epilogue_ops: Sequence[EpilogueOpArgs]) -> Epilogue:
    table = [
        epilogue_op._replace(kernel=epilogue_op.kernel and binder.code(epilogue_op.kernel))
        for epilogue_op in epilogue_ops
    ]
    return Epilogue(binder.records(table), len(table)) if table else Epilogue()


def bind_operands(binder: Binder, tensors: Sequence[Tensor]) -> Epilogue:
    """An epilogue that is not applied: its ops only say where operands are."""
    return _held(
        binder, [_epilogue_op(Code.CALL, operand=binder.operand(tensor)) for tensor in tensors]
    )


def bind_epilogue(
    binder: Binder,
    epilogue_ops: Sequence[EpilogueOp],
    inputs: Sequence[Tensor],
    locate: Callable[[Tensor], Operand],
) -> Epilogue:
    """`inputs` are the step's inputs as this call sees them."""
    table = [args for each in epilogue_ops for args in _epilogue_op_args(each, inputs, locate)]
    zero = epilogue_ops[-1].attrs.get("zero", 0) if epilogue_ops else 0
    return _held(binder, table)._replace(zero=zero)


def result_code(step: Step) -> int:
    """For the variant of a kernel that can store other results than floats."""
    is_rounded = step.epilogue and step.epilogue[-1].op == "to_bytes"
    return ROUNDED if is_rounded else element_code(step.output.dtype)
