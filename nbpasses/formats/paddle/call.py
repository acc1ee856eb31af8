"""How an op of a file becomes our ops. One translation serves ProgramDesc and PIR.

A translation's positional parameters are the PIR operands, in order, and its keyword parameters
are attributes. Each parameter's annotation says what it is turned into.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nbpasses.formats.limits import MAX_RANK, check_tensor
from nbpasses.formats.paddle.blocks import Operation, Variable, dtype_of
from nbpasses.ir import Array, DerivedWeight, DType, Graph, Node, Source, Value, is_static
from nbpasses.ops import constant, emit, scalar

# Attributes that the file may give as tensors. They stay tensors only if they are not constant.
Ints: TypeAlias = tuple[int, ...] | Value
Number: TypeAlias = float | Value

Translation = TypeVar("Translation", bound=Callable[..., Any])

# Attributes that choose a device or a kernel, or serve only training.
HARMLESS = frozenset(
    """
    op_role op_role_var op_device op_callstack op_namescope name place place_type force_cpu
    use_cudnn use_mkldnn use_onednn mkldnn_data_type onednn_data_type workspace_size_MB
    exhaustive_search use_addto use_quantizer with_quant_attr out_threshold skip_quant
    Scale_in Scale_in_eltwise Scale_out Scale_weights Scale_x Scale_y scale_x scale_y scale_out
    fuse_brelu_threshold x_data_format y_data_format is_test stop_gradient persistable
    """.split()  # noqa: SIM905
)


class Untranslatable(Exception):
    """This use of the op has no translation, so it stays opaque. The message says why."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Untranslatable(otherwise)


def rank_of(value: Value) -> int:
    if value.shape is None:
        raise Untranslatable(f"the rank of `{value.name}` is unknown")
    return len(value.shape)


def size_of(value: Value, axis: int) -> int:
    dim = (value.shape or ())[axis] if rank_of(value) else 1
    if isinstance(dim, str):
        raise Untranslatable(f"dimension {axis} of `{value.name}` is unknown")
    return dim


class Call:
    """Adds the nodes for one op. `declared` holds its results' variables, as the file has them."""

    def __init__(
        self,
        graph: Graph,
        op: Operation,
        source: Source,
        declared: Sequence[Variable | None],
        fresh_name: Callable[[str], str],
    ) -> None:
        self.graph, self.type, self.declared = graph, op.type, declared
        self.is_pir = source.format == "pir"
        self.nodes: list[Node] = []
        self.made: set[Value] = set()
        self._scope, self._source, self._fresh_name = op.scope, source, fresh_name

    def several(self, count: int, op: str, /, *operands: Value | None, **attrs: Any) -> list[Value]:
        name = self._fresh_name(op)
        node = emit(
            self.graph,
            op,
            [value for value in operands if value is not None],
            attrs,
            name=name,
            results=[name] if count == 1 else [f"{name}.{index}" for index in range(count)],
            scope=self._scope,
            source=self._source,
        )
        self.nodes.append(node)
        self.made.update(node.outputs)
        for value in node.outputs:
            check_tensor(value.name, value.dtype, value.shape)
        return list(node.outputs)

    def __call__(self, op: str, /, *operands: Value | None, **attrs: Any) -> Value:
        return self.several(1, op, *operands, **attrs)[0]

    def constant(self, content: ArrayLike, dtype: DTypeLike = np.int64) -> Value:
        with np.errstate(all="ignore"):
            value = self.graph.add_weight("constant", np.asarray(content).astype(dtype))
        self.made.add(value)
        return value

    def derived(
        self, value: Value, shape: Sequence[int], function: Callable[..., Array], **options: Any
    ) -> Value:
        """A weight made from another when it is first needed."""
        if value.weight is None:
            raise Untranslatable(f"`{value.name}` is computed, where a weight is needed")
        weight = DerivedWeight(value.dtype, shape, function, value.weight, **options)
        return self.graph.add_weight(value.name, weight)

    def cast(self, value: Value, dtype: DTypeLike) -> Value:
        if value.dtype == dtype:
            return value
        if (known := _fixed(value)) is not None:
            return self.constant(known, dtype)
        return self("cast", value, dtype=np.dtype(dtype).name)

    def reshape(self, value: Value, *shape: int) -> Value:
        if value.shape == shape:
            return value
        if value.weight is not None and 0 not in shape:
            dims = np.broadcast_to(False, value.dims).reshape(shape).shape
            return self.derived(value, dims, np.asarray)
        return self("reshape", value, shape=shape)

    def tensor(self, number: Number, dtype: DTypeLike) -> Value:
        """A number as a tensor with no dimensions."""
        if isinstance(number, Value):
            return self.cast(self.reshape(number), dtype)
        return self.constant(number, dtype)

    def ints(self, *parts: Ints | int) -> Ints:
        """Numbers, tuples and tensors, joined."""
        pieces = [_ints_piece(part) for part in parts]
        if all(isinstance(piece, tuple) for piece in pieces):
            return tuple(entry for piece in pieces if isinstance(piece, tuple) for entry in piece)
        vectors = [
            self.constant(piece) if isinstance(piece, tuple) else self._vector(piece)
            for piece in pieces
            if piece != ()
        ]
        return vectors[0] if len(vectors) == 1 else self("concat", *vectors)

    def _vector(self, value: Value) -> Value:
        if value.shape is None or len(value.shape) != 1:
            value = self.reshape(value, -1)
        return self.cast(value, np.int64)

    def dims(self, value: Value, start: int = 0, stop: int = MAX_RANK) -> Ints:
        """A shape or part of it, taken at run time if need be."""
        known = value.shape and value.shape[start:stop]
        if is_static(known):
            return known
        whole = self("shape", value)
        if known == value.shape and (start, stop) == (0, MAX_RANK):
            return whole
        return self("slice", whole, starts=(start,), ends=(stop,))

    def result_dtype(self, position: int = 0) -> DType:
        variable = self.declared[position]
        if variable is None:
            raise Untranslatable("its result is not declared")
        return variable.dtype

    def undo(self) -> None:
        while self.nodes:
            self.graph.remove(self.nodes.pop())


def _fixed(value: Value) -> Any:
    """A small weight's contents. What follows from a shape may change when the shape does."""
    return None if value.weight is None else constant(value)


def _ints_piece(part: Ints | int) -> Ints:
    if not isinstance(part, Value):
        return _integers(part)
    known = _fixed(part)
    return part if known is None else tuple(map(int, known.ravel()))


def _integers(given: Any) -> tuple[int, ...]:
    return tuple(map(int, given)) if isinstance(given, tuple) else (int(given),)


def _convert(call: Call, kind: Any, given: Any) -> Any:
    """`given` is a list of operands, or an attribute."""
    is_operand = isinstance(given, list)
    if kind in (Value, list[Value]):
        require(is_operand and (kind is not Value or len(given) == 1), "an operand is malformed")
        return given[0] if kind is Value else given
    if kind in (Ints, tuple[int, ...]):
        ints = call.ints(*given) if is_operand else _integers(given)
        require(kind == Ints or isinstance(ints, tuple), "a list that must be fixed is computed")
        return ints
    if is_operand and kind is not Any:
        (value,) = given
        given = scalar(value) if value.weight is not None else None
        if given is None:
            require(kind == Number, f"`{value.name}` is computed, where a constant is needed")
            return value
    if kind == DType:
        return None if given in (-1, "Undefined") else dtype_of(given)
    if kind == Number:
        return given + 0
    return given if kind is Any else kind(given)


@dataclass(frozen=True)
class _Parameter:
    name: str
    kind: Any
    default: Any
    position: str | None
    spellings: tuple[str, ...]


@dataclass(frozen=True)
class Rule:
    """`results` are the output slots in ProgramDesc, in the order that the function gives them."""

    function: Callable[..., Any]
    parameters: tuple[_Parameter, ...]
    results: tuple[str, ...]
    known: frozenset[str]

    def apply(self, call: Call, op: Operation, read: Callable[[str], Value]) -> Any:
        for name, content in [*op.inputs.items(), *op.attrs.items()]:
            # What is switched off changes nothing; what is on and unknown to us might.
            require(not content or name in self.known, f"it has the option `{name}`")
        arguments = {}
        for parameter in self.parameters:
            given = _find(parameter, op, read)
            if given is not None:
                arguments[parameter.name] = _convert(call, parameter.kind, given)
            else:
                require(parameter.default is not inspect.Parameter.empty, f"no `{parameter.name}`")
        return self.function(call, **arguments)


def _find(parameter: _Parameter, op: Operation, read: Callable[[str], Value]) -> Any:
    for spelling in (parameter.position, *parameter.spellings):
        if spelling in op.inputs:
            return [read(name) for name in op.inputs[spelling]]
        if op.attrs.get(spelling or "") not in (None, "", ()):
            return op.attrs[spelling or ""]
    return None


PIR_RULES: dict[str, Rule] = {}
DESC_RULES: dict[str, Rule] = {}


def reads(
    names: str, old: str | None = None, *, results: str = "Out", ignore: str = "", **spellings: str
) -> Callable[[Translation], Translation]:
    """Declare the translation of the PIR ops `names` and the ProgramDesc ops `old` (the same ones,
    by default).

    A parameter `x` is looked for under `spellings["x"]`, in that order, or else as `X`; then as
    `x`. `ignore` lists the options that do not change the result.
    """

    def declare(function: Translation) -> Translation:
        parameters = tuple(_parameters(function, spellings))
        known = {name for p in parameters for name in (p.position, *p.spellings) if name}
        rule = Rule(
            function, parameters, tuple(results.split()), HARMLESS | known | {*ignore.split()}
        )
        PIR_RULES.update(dict.fromkeys(names.split(), rule))
        DESC_RULES.update(dict.fromkeys((names if old is None else old).split(), rule))
        return function

    return declare


def _parameters(function: Callable[..., Any], spellings: Mapping[str, str]) -> list[_Parameter]:
    result = []
    for index, given in enumerate([*inspect.signature(function).parameters.values()][1:]):
        kind = given.annotation
        for optional in (Value, list[Value], Ints, Number, tuple[int, ...], DType, int, float):
            kind = optional if kind == optional | None else kind
        position = None if given.kind is given.KEYWORD_ONLY else str(index)
        names = (*spellings.get(given.name, given.name.capitalize()).split(), given.name)
        result.append(_Parameter(given.name, kind, given.default, position, names))
    return result
