"""One element-wise op in a loop of its own, computed in the dtype of its operands.

Integers follow NumPy: they wrap round, and a division by zero gives 0.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, cast

from nbpasses.ir import DType
from nbpasses.runtime.kernels import functions
from nbpasses.runtime.kernels.access import Lanes, store
from nbpasses.runtime.kernels.control import Variable, loop, stack, when
from nbpasses.runtime.kernels.elements import Element, Numbers, element_code
from nbpasses.runtime.kernels.jit import Variant
from nbpasses.runtime.kernels.mapping import UNARY
from nbpasses.runtime.kernels.records import Box, read
from nbpasses.runtime.kernels.runs import RunArgs, each_run
from nbpasses.runtime.kernels.target import TARGET
from nbpasses.runtime.kernels.values import Flag, Int, Unsigned, Vector, integer, select


def _maximum(x: Any, y: Any) -> Any:
    return functions.maximum(x, y) if isinstance(x, Vector) else x.at_least(y)


def _minimum(x: Any, y: Any) -> Any:
    return functions.minimum(x, y) if isinstance(x, Vector) else x.at_most(y)


def _quotient(x: Int, y: Int) -> Int:
    """Towards zero. The processor must not meet the two divisors at which it could trap."""
    if isinstance(x, Unsigned):
        return select(y.equals(0), y, x // y.at_least(1))
    is_small = (y + 1).within(3)  # Dividing by -1, 0 or 1 is multiplying by it.
    return select(is_small, x * y, x.apply("sdiv", select(~is_small, y, 1)))


def _fmod(x: Int, y: Int) -> Int:
    return select(y.equals(0), y, x - _quotient(x, y) * y)


def _was_rounded_up(x: Int, y: Int) -> Flag:
    rest = _fmod(x, y)
    return ~rest.equals(0) & (rest.apply("xor", y) < 0)


def _floor_divide(x: Int, y: Int) -> Int:
    return select(_was_rounded_up(x, y), _quotient(x, y) - 1, _quotient(x, y))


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
    "floor_divide": _floor_divide,
    "fmod": _fmod,
    "remainder": lambda x, y: _fmod(x, y) + select(_was_rounded_up(x, y), y, 0),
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
    """The links of the chain only hold the operands that follow the first."""
    args, box = read(RunArgs, args_address), read(Box, box_address)
    result, *elements = map(Element, codes)
    links = [args.chain.link(index) for index in range(len(elements) - 1)]
    strides = [args.x.channel, *(link.operand.channel for link in links)]
    for run in each_run(args, box):
        starts = [run.x, *(run.locate(integer(i), link, 0) for i, link in enumerate(links))]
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
