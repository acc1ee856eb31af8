"""One element-wise op in a loop of its own, computed in the dtype of its operands.

Integers follow NumPy: they wrap round, and a division by zero gives 0.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from nbpasses.ir import DType
from nbpasses.kernels.common.mapping import UNARY
from nbpasses.kernels.common.runs import RunArgs, each_run
from nbpasses.kernels.emit import functions
from nbpasses.kernels.emit.access import Lanes, any_lane, store
from nbpasses.kernels.emit.control import Variable, either, loop, stack, when
from nbpasses.kernels.emit.elements import Element, Numbers, as_floats, as_integers, element_code
from nbpasses.kernels.emit.records import Box, read
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import F64, Flag, Int, Unsigned, Vector, builder, integer, select
from nbpasses.kernels.launch import Variant


def _maximum(x: Any, y: Any) -> Any:
    return functions.maximum(x, y) if isinstance(x, Vector) else x.at_least(y)


def _minimum(x: Any, y: Any) -> Any:
    return functions.minimum(x, y) if isinstance(x, Vector) else x.at_most(y)


def _is_large(x: Int) -> Flag:
    """Or else its quotients in float64 are never rounded up to a whole number."""
    return x >= 2**50 if isinstance(x, Unsigned) else ~(x + 2**50).within(2**51)


def _quotient(x: Int, y: Int) -> Int:
    """Towards zero. Processors divide integers one at a time, but float64 a vector at a time."""
    kind, is_signed = x.raw.type, not isinstance(x, Unsigned)
    # Dividing by -1, 0 or 1 is multiplying by it, and at two of them a division could trap.
    is_trivial = (y + 1).within(3) if is_signed else y < 2
    divisor, quotient = select(~is_trivial, y, 1), Variable(x)
    wide = kind.element.width == 64
    for slow in either(any_lane(_is_large(x) | _is_large(y))) if wide else [False]:
        if slow:
            quotient.value = x.apply("sdiv" if is_signed else "udiv", divisor)
        else:
            ratio = as_floats(x, F64) / as_floats(divisor, F64)
            quotient.value = type(x)(builder().trunc(as_integers(ratio, np.dtype(np.int64)), kind))
    return select(is_trivial, x * y, quotient.value)


def _divided(x: Int, y: Int, floors: bool) -> tuple[Int, Int]:
    """The quotient and the rest."""
    quotient = _quotient(x, y)
    rest = select(y.equals(0), y, x - quotient * y)
    if not floors:
        return quotient, rest
    too_high = ~rest.equals(0) & (rest.apply("xor", y) < 0)
    return select(too_high, quotient - 1, quotient), select(too_high, rest + y, rest)


def _shifted(x: Int, count: Int, instruction: str) -> Int:
    """Past the width, every bit is shifted out."""
    width = x.raw.type.element.width
    if instruction == "ashr":
        return x.apply(instruction, select(count.within(width), count, width - 1))
    return select(count.within(width), x.apply(instruction, count), 0)


_FUNCTIONS: dict[str, Callable[..., Numbers | Flag]] = {
    **UNARY,
    "cast": lambda x: x,
    "where": lambda condition, x, y: select(~condition.equals(0), x, y),
    "equal": lambda x, y: x.equals(y),
    "not_equal": lambda x, y: ~x.equals(y),
    "less_than": operator.lt,
    "less_equal": operator.le,
    "greater_than": operator.gt,
    "greater_equal": operator.ge,
    "logical_and": lambda x, y: ~(x.equals(0) | y.equals(0)),
    "logical_or": lambda x, y: ~(x.equals(0) & y.equals(0)),
    "logical_xor": lambda x, y: x.equals(0).apply("xor", y.equals(0)),
    "logical_not": lambda x: x.equals(0),
    "isnan": lambda x: ~x.equals(x),
    "isinf": lambda x: abs(x).equals(math.inf),
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": lambda x, y: x / y if isinstance(x, Vector) else _quotient(x, y),
    "maximum": _maximum,
    "minimum": _minimum,
    "clip": lambda x, low, high: _minimum(_maximum(x, low), high),
    "scale": lambda x, scale, bias: x * scale + bias,
    "square": lambda x: x * x,
    "relu": lambda x: x.at_least(0),
    "abs": lambda x: abs(x) if isinstance(x, Vector) else select(x < 0, x * -1, x),
    "sign": lambda x: select(x < 0, x * 0 - 1, x.at_most(1)),
    "floor_divide": lambda x, y: _divided(x, y, floors=True)[0],
    "remainder": lambda x, y: _divided(x, y, floors=True)[1],
    "fmod": lambda x, y: _divided(x, y, floors=False)[1],
    "bitwise_and": lambda x, y: x.apply("and_", y),
    "bitwise_or": lambda x, y: x.apply("or_", y),
    "bitwise_xor": lambda x, y: x.apply("xor", y),
    "bitwise_not": lambda x: x.apply("xor", -1),
    "bitwise_left_shift": lambda x, y: _shifted(x, y, "shl"),
    "bitwise_right_shift": lambda x, y: _shifted(x, y, "lshr" if type(x) is Unsigned else "ashr"),
}
_NAMES = list(_FUNCTIONS)


def lone_for(name: str, result: DType, *operands: DType) -> Variant:
    constants = (_NAMES.index(name), *map(element_code, (result, *operands)))
    return cast("Variant", (lone, *constants))


def lone(args_address: Int, box_address: Int, number: int, *codes: int) -> None:
    """The epilogue's ops only hold the operands that follow the first."""
    args, box = read(RunArgs, args_address), read(Box, box_address)
    result, *elements = map(Element, codes)
    epilogue_ops = [args.epilogue.epilogue_op(index) for index in range(len(elements) - 1)]
    strides = [args.x.channel, *(epilogue_op.operand.channel for epilogue_op in epilogue_ops)]
    for run in each_run(args, box):
        starts = [
            run.x,
            *(run.locate(integer(i), epilogue_op, 0) for i, epilogue_op in enumerate(epilogue_ops)),
        ]
        sources = list(map(_source, elements, starts, strides))
        bulk = run.start + (run.stop - run.start) // TARGET.lanes * TARGET.lanes
        for first, stop, lanes in (
            (run.start, bulk, None),
            (bulk, run.stop, Lanes(run.stop - bulk)),
        ):
            for position in loop(first, stop, TARGET.lanes):
                operands = [
                    element.load_exact(source, position * stride, lanes)
                    for element, source, stride in zip(elements, sources, strides, strict=True)
                ]
                result.store(_FUNCTIONS[_NAMES[number]](*operands), run.y, position, lanes)


def _source(element: Element, start: Int, stride: Int) -> Int:
    """An operand that is one number along the run is read from a vector of it on the stack."""
    source = Variable(start)
    with when(stride.equals(0)):
        source.value = stack(TARGET.lanes * element.size)
        store(element.repeated(start), source.value)
    return source.value
