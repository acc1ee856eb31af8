"""The ops that an epilogue calls, each a small kernel of its own.

It is given a tile on the stack, which it overwrites. After the tile come its operand's values, or
one vector of its parameter, and then room for values that a later epilogue op reads.
"""

from collections.abc import Callable

from nbpasses.kernels.emit import functions, precise
from nbpasses.kernels.emit.access import load, store
from nbpasses.kernels.emit.control import loop
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import Int, Vector, select, vector
from nbpasses.kernels.launch import Variant

_BINARY: dict[str, Callable[[Vector, Vector], Vector]] = {
    "divide": Vector.__truediv__,
    "maximum": functions.maximum,
    "minimum": functions.minimum,
    "prelu": lambda x, y: select(x < 0, x * y, x),
    "elu": functions.elu,
    "fmod": precise.fmod,
    "remainder": precise.remainder,
    "pow": precise.power,
}
UNARY: dict[str, Callable[[Vector], Vector]] = {
    "abs": abs,
    "floor": lambda x: x.call("floor"),
    "ceil": lambda x: x.call("ceil"),
    "sign": lambda x: select(x > 0, vector(1), select(x < 0, vector(-1), x)),
    "sqrt": lambda x: x.call("sqrt"),
    "reciprocal": lambda x: 1 / x,
    "exp": functions.exp,
    "expm1": functions.expm1,
    "log": functions.log,
    "log1p": functions.log1p,
    "softplus": functions.softplus,
    "mish": functions.mish,
    "tanh": functions.tanh,
    "sigmoid": functions.sigmoid,
    "silu": functions.silu,
    "erf": functions.erf,
    "gelu": functions.gelu,
    "gelu_tanh": functions.gelu_tanh,
    "sin": precise.sin,
    "cos": precise.cos,
    "atan": functions.atan,
}
# `where` needs three values: the tile is its condition, and `hold` has put one choice aside.
_NAMES = [*_BINARY, *UNARY, "hold", "where"]


def mapping_for(name: str, swapped: bool = False, one_number: bool = False) -> Variant:
    """With `one_number`, the epilogue op's parameter stands for its operand."""
    return mapping, _NAMES.index(name), swapped, one_number


def mapping(tile: Int, nbytes: Int, number: int, swapped: int, one_number: int) -> None:
    name, parameter = _NAMES[number], load(tile, nbytes)
    for address in loop(tile, tile + nbytes, TARGET.vector_bytes):
        x, y = load(address), parameter if one_number else load(address, nbytes)
        if name == "hold":
            store(y, address, nbytes * 2)
        elif name == "where":
            store(select(x.equals(0), y, load(address, nbytes * 2)), address)
        elif name in UNARY:
            store(UNARY[name](x), address)
        else:
            function = _BINARY[name]
            store(function(y, x) if swapped else function(x, y), address)
