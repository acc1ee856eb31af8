"""What a translator is, and the tools that it writes nodes with."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nbpasses.errors import ShapeError
from nbpasses.formats.limits import check_tensor
from nbpasses.formats.onnx.tensors import element_type
from nbpasses.ir import Array, DerivedWeight, Graph, Node, Source, Value
from nbpasses.ops import OPS, constant, emit

if TYPE_CHECKING:
    from onnx import NodeProto

    from nbpasses.formats.onnx.block import GraphScope

Function = TypeVar("Function", bound=Callable[..., Any])
# A number that is known now, or an int64 tensor of shape [1] that will hold it.
Size = int | Value


class Untranslatable(Exception):
    """The node is valid ONNX, but stays opaque. The message says what about it is not supported."""


@dataclass(frozen=True)
class Translator:
    """`function(emitter, *inputs, **attributes)` gives the node's result, or a tuple of them.

    Attributes are named in snake case and come with the standard's defaults for the file's opset.
    A node with an attribute that the function does not take stays opaque. An absent input is None;
    a sequence is a list. A result of None is one that the function cannot give.
    """

    function: Callable[..., Any]
    parameters: frozenset[str]
    takes_sequences: bool
    #: Whether it reads constants of 4-bit integers, which are otherwise foreign.
    takes_nibbles: bool
    most_inputs: float


TRANSLATORS: dict[str, Translator] = {}


def translates(
    *op_types: str, sequences: bool = False, nibbles: bool = False
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        code = function.__code__
        inputs = math.inf if code.co_flags & inspect.CO_VARARGS else code.co_argcount - 1
        parameters = frozenset(inspect.signature(function).parameters)
        translator = Translator(function, parameters, sequences, nibbles, inputs)
        TRANSLATORS.update(dict.fromkeys(op_types, translator))
        return function

    return register


def dtype_named(number: int) -> str:
    kind = element_type(number)
    if kind.foreign:
        raise Untranslatable(f"it makes {kind.foreign} values")
    return kind.dtype.name


def known(value: Value, what: str) -> Array:
    """The contents of a small input, which the translation depends on."""
    contents = constant(value)
    if contents is None:
        raise Untranslatable(f"its {what} is only known at run time")
    return contents


def given(value: Value | None) -> Value | None:
    """Exporters write an absent input as an empty tensor, too."""
    return None if value is None or value.size == 0 else value


class Emitter:
    """Adds the nodes that stand for one ONNX node."""

    def __init__(
        self, block: GraphScope, source: Source, scope: str, version: int, proto: NodeProto
    ) -> None:
        self.block, self.graph = block, block.graph
        self.source, self.scope = source, scope
        self.op_type = source.type
        #: The opset in which the op last changed, as of the file's.
        self.version = version
        #: The names of the node's results.
        self.outputs = proto.output
        self.metadata = {entry.key: entry.value for entry in proto.metadata_props}

    def __call__(self, op: str, /, *operands: Value | ArrayLike | None, **attrs: Any) -> Value:
        return self.node(op, operands, attrs).output

    def node(
        self,
        op: str,
        operands: Sequence[Value | ArrayLike | None],
        attrs: dict[str, Any],
        count: int = 1,
        regions: Sequence[Graph] = (),
    ) -> Node:
        """Numbers take the dtype of the last tensor operand. Whatever is None is left out."""
        dtype = next((x.dtype for x in reversed(operands) if isinstance(x, Value)), None)
        values = [
            x if isinstance(x, Value) else self.array(x, dtype) for x in operands if x is not None
        ]
        attrs = {key: attribute for key, attribute in attrs.items() if attribute is not None}
        for key, attribute in attrs.items():
            if isinstance(attribute, Value) and (contents := constant(attribute)) is not None:
                attrs[key] = OPS[op].attribute_from(key, contents)
        name = self.source.name
        node = emit(
            self.graph,
            op,
            values,
            attrs,
            name=name,
            results=[f"{name}.{op}"] * count,
            regions=regions,
            scope=self.scope,
            source=self.source,
        )
        for value in node.outputs:
            check_tensor(name, value.dtype, value.shape)
        return node

    def wants(self, index: int) -> bool:
        return index < len(self.outputs) and self.outputs[index] in self.block.needed

    def array(self, contents: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        with np.errstate(all="ignore"):
            array = np.asarray(contents) if dtype is None else np.asarray(contents).astype(dtype)
        return self.graph.add_weight(f"{self.source.name}.constant", array)

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        return x if x.dtype == dtype else self("cast", x, dtype=np.dtype(dtype).name)

    def scaled(self, x: Value, factor: float) -> Value:
        return x if factor == 1 else self("scale", x, scale=factor)

    def rank(self, x: Value) -> int:
        shape = x.shape if x.shape is not None else self.block.declared_shape(x)
        if shape is None:
            raise Untranslatable(f"the rank of `{x.name}` is unknown")
        return len(shape)

    def axis(self, x: Value, axis: int) -> int:
        """Counted from the start."""
        if not -self.rank(x) <= axis < self.rank(x):
            raise ShapeError(f"axis {axis} is out of range for {x}")
        return axis % self.rank(x)

    def dim(self, x: Value, axis: int) -> Size:
        if x.shape is not None and isinstance(size := x.shape[axis], int):
            return size
        return self("gather", self("shape", x), self.array([axis]))

    def vector(self, *sizes: Size) -> Value | tuple[Size, ...]:
        """An attribute such as a shape, from sizes and from vectors of them."""
        if not any(isinstance(size, Value) for size in sizes):
            return sizes
        return self("concat", *map(self.sizes, sizes))

    def sizes(self, size: Size) -> Value:
        """A size as a tensor of one element."""
        return size if isinstance(size, Value) else self.array([size], np.int64)

    def total(self, first: Size, second: Size) -> Size:
        if isinstance(first, int) and isinstance(second, int):
            return first + second
        return self("add", first, second)

    def if_empty(self, entries: Value, default: Value) -> Value:
        """For a vector whose length is only known at run time."""
        is_empty = self.cast(self("equal", self("shape", entries), 0), np.int64)
        length = self("multiply", self("shape", default), is_empty)
        return self("concat", entries, self("slice", default, starts=[0], ends=length))

    def product(self, *sizes: Size) -> Size:
        total: Size = 1
        for size in sizes:
            if isinstance(total, int) and isinstance(size, int):
                total *= size
            elif size != 1:
                total = size if total == 1 else self("multiply", total, size)
        return total

    def quotient(self, size: Size, by: Size) -> Size:
        if isinstance(size, int) and isinstance(by, int):
            return size // by
        return self("divide", size, by)

    def reshape(self, x: Value, *sizes: Size) -> Value:
        return self("reshape", x, shape=self.vector(*sizes), allow_zero=True)

    def shaped_as(self, x: Value, model: Value) -> Value:
        return self("reshape", x, shape=self("shape", model), allow_zero=True)

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        return x if list(perm) == sorted(perm) else self("transpose", x, perm=perm)

    def unsqueeze(self, x: Value, *axes: int) -> Value:
        """A weight stays a weight, which kernels can pack."""
        if not axes:
            return x
        if x.weight is None:
            return self("unsqueeze", x, axes=axes)
        shape = OPS["unsqueeze"].shape(x, axes=axes)
        return self.graph.add_weight(x.name, DerivedWeight(x.dtype, shape, np.asarray, x.weight))

    def along(self, vector: Value, axis: int, x: Value) -> Value:
        """`vector`, shaped to broadcast along an axis of `x`."""
        return self.unsqueeze(vector, *range(1, self.rank(x) - self.axis(x, axis)))

    def pick(self, x: Value, index: int, axis: int = 0) -> Value:
        """`x` at one index of an axis, as a view."""
        end = index + 1 or np.iinfo(np.int64).max
        return self(
            "squeeze", self("slice", x, starts=[index], ends=[end], axes=[axis]), axes=[axis]
        )
