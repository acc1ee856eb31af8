"""Translate a step's chain of ops into the links that kernels interpret."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nbpasses.memory.lowering.state import as_weight
from nbpasses.memory.steps import Link, Step
from nbpasses.memory.tensors import Tensor
from nbpasses.ops import OPS
from nbpasses.runtime.binding.binder import Binder
from nbpasses.runtime.kernels.chain import Chain, Code, LinkArgs
from nbpasses.runtime.kernels.records import Operand, float_word, words

_Parts = list[tuple[Code, float, float]]


def _clip(min: float | None, max: float | None) -> _Parts:
    return [(Code.CLIP, -math.inf if min is None else min, math.inf if max is None else max)]


# Any other op is the code of its own name, with no parameters.
_WITH_PARAMETERS: Mapping[str, Callable[..., _Parts]] = {
    "scale": lambda scale, bias: [(Code.AFFINE, scale, bias)],
    "clip": _clip,
    "relu6": lambda: _clip(0, 6),
    "hardsigmoid": lambda slope, offset: [(Code.AFFINE, slope, offset), *_clip(0, 1)],
    "hardswish": lambda: [(Code.HARDSWISH, 1 / 6, 0.5)],
    "leaky_relu": lambda alpha: [(Code.LEAKY_RELU, alpha, 0)],
    "elu": lambda alpha: [(Code.ELU, alpha, 0)],
    "gelu": lambda approximate: [(Code.GELU_TANH if approximate else Code.GELU, 0, 0)],
}


def _unary_parts(op: str, attrs: Mapping[str, Any]) -> _Parts:
    if op in _WITH_PARAMETERS:
        return _WITH_PARAMETERS[op](**{**OPS[op].defaults, **attrs})
    return [(Code[op.upper()], 0, 0)]


def _link_args(
    link: Link, inputs: Sequence[Tensor], locate: Callable[[Tensor], Operand]
) -> Iterator[LinkArgs]:
    tensor = None if link.operand is None else inputs[link.operand]
    if tensor is None:
        parts = _unary_parts(link.op, link.attrs)
    elif link.op in ("add", "multiply") and tensor.is_constant and tensor.nbytes == 4:
        number = as_weight(tensor.view((), ())).array().item()
        parts = [(Code.AFFINE, 1, number) if link.op == "add" else (Code.AFFINE, number, -0.0)]
    else:
        operand, name = locate(tensor), link.op.upper()
        if link.op in ("add", "multiply") and operand.channel:
            name += "_VECTOR"
        yield LinkArgs(Code[name], 0, 0, link.swapped, True, operand)
        return
    for code, a, b in parts:
        yield LinkArgs(code, float_word(a), float_word(b), False, False, Operand())


def bind_chain(
    binder: Binder,
    links: Sequence[Link],
    inputs: Sequence[Tensor],
    locate: Callable[[Tensor], Operand],
) -> Chain:
    """`inputs` are the step's inputs as this call sees them."""
    table = [words(args) for link in links for args in _link_args(link, inputs, locate)]
    return Chain(binder.hold(np.array(table, np.int64)), len(table)) if table else Chain()


def split_bias(step: Step, channel_axis: int) -> tuple[list[Tensor], Sequence[Link]]:
    """A leading constant for each channel is packed with the weights, where it costs nothing."""
    if step.chain and step.chain[0].op == "add" and step.chain[0].operand is not None:
        bias = step.inputs[step.chain[0].operand]
        vector = bias.view([bias.shape[channel_axis]], [bias.strides[channel_axis]])
        if bias.is_constant and bias.nbytes == vector.nbytes:
            return [vector], step.chain[1:]
    return [], step.chain
