"""Which variable of a written program holds each value, and where it is declared."""

from collections.abc import Hashable
from dataclasses import replace

from nbpasses.formats.emitter import require
from nbpasses.formats.paddle.blocks import DTYPE_CODES, TENSOR, Block, Variable
from nbpasses.ir import UNKNOWN, Value, Weight


class Naming:
    """Names are unique in the whole program, since a block sees those of the blocks around it."""

    def __init__(self) -> None:
        self.names: dict[Value, str] = {}
        self.weights: dict[str, Weight] = {}
        self.homes: dict[str, Block] = {}
        self._by_key: dict[Hashable, str] = {}
        self._suffixes: dict[str, int] = {}

    def claim(self, wanted: str, key: Hashable = None) -> str:
        """An unused name, or the one that `key` was given before."""
        if key in self._by_key:
            return self._by_key[key]
        name = wanted
        while name in self._suffixes:
            self._suffixes[wanted] += 1
            name = f"{wanted}_{self._suffixes[wanted]}"
        self._suffixes[name] = 0
        if key is not None:
            self._by_key[key] = name
        return name

    def hold(self, value: Value, name: str, block: Block, kind: int = TENSOR) -> str:
        """Let the variable `name` hold the value, declaring it in `block` if it is new."""
        require(value.dtype.name in DTYPE_CODES, f"Paddle has no {value.dtype} tensors")
        self.names[value] = name
        variables = self.homes.setdefault(name, block).variables
        new = Variable(name, value.dtype, value.shape, value.weight is not None, kind)
        variables[name] = _covering(variables.get(name, new), new)
        return name

    def temporary(self, value: Value, wanted: str, block: Block) -> str:
        """A new variable of the value's type. The value stays where it is."""
        twin = Value(wanted, value.dtype, value.shape)
        return self.hold(twin, self.claim(wanted), block, self.kind_of(value))

    def kind_of(self, value: Value) -> int:
        name = self.names.get(value)
        return TENSOR if name is None else self.homes[name].variables[name].kind

    def of(self, value: Value, top: Block) -> str:
        """The name of a value that is being read."""
        if value not in self.names and value.weight is not None:
            name = self.claim(value.name, (value.name, value.weight))
            self.weights[self.hold(value, name, top)] = value.weight
        return self.names[value]


def _covering(old: Variable, new: Variable) -> Variable:
    """A declaration that is true of both versions, as far as one can be."""
    if old.shape is None or new.shape is None or len(old.shape) != len(new.shape):
        return old
    pairs = zip(old.shape, new.shape, strict=True)
    return replace(old, shape=tuple(a if a == b else UNKNOWN for a, b in pairs))
