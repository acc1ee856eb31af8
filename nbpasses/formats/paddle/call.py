"""How an op of a file becomes our ops. One translation serves ProgramDesc and PIR.

A translation's positional parameters are the PIR operands, in order, and its keyword parameters
are attributes. Each parameter's annotation says what it is turned into.
"""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nbpasses.formats.emitter import Emitter, Ints, Number, Untranslatable, require
from nbpasses.formats.limits import check_tensor
from nbpasses.formats.paddle.blocks import Dialect, Operation, Variable, dtype_of
from nbpasses.ir import DType, Graph, Node, Source, Value
from nbpasses.ops import emit, scalar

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
# What PaddleSlim notes on an op about the ranges of its operands.
_CALIBRATION = re.compile(r"\w+\d_threshold|quantization_type|(activation|weight)_bits|bit_length")


class Call(Emitter):
    """Adds the nodes for one op. `declared` holds its results' variables, as the file has them."""

    def __init__(
        self,
        graph: Graph,
        op: Operation,
        source: Source,
        declared: Sequence[Variable | None],
        fresh_name: Callable[[str], str],
        dialect: Dialect,
    ) -> None:
        super().__init__(graph)
        self.type, self.declared, self.dialect = op.type, declared, dialect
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

    def constant(self, content: ArrayLike, dtype: DTypeLike = np.int64) -> Value:
        value = super().constant(content, dtype)
        self.made.add(value)
        return value

    def result_dtype(self, position: int = 0) -> DType:
        variable = self.declared[position]
        if variable is None:
            raise Untranslatable("its result is not declared")
        return variable.dtype

    def undo(self) -> None:
        while self.nodes:
            self.graph.remove(self.nodes.pop())


def _convert(call: Call, kind: Any, given: Any) -> Any:
    """`given` is a list of operands, or an attribute."""
    is_operand = isinstance(given, list)
    if kind in (Value, list[Value]):
        require(is_operand and (kind is not Value or len(given) == 1), "an operand is malformed")
        return given[0] if kind is Value else given
    if kind in (Ints, tuple[int, ...]):
        ints = call.ints(*given) if is_operand else call.ints(given)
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
            known = name in self.known or _CALIBRATION.fullmatch(name)
            require(not content or known, f"it has the option `{name}`")
        arguments = {}
        for parameter in self.parameters:
            given = _find(parameter, op, read)
            if given is not None:
                arguments[parameter.name] = _convert(call, parameter.kind, given)
            else:
                require(parameter.default is not inspect.Parameter.empty, f"no `{parameter.name}`")
        return self.function(call, **arguments)


def _find(parameter: _Parameter, op: Operation, read: Callable[[str], Value]) -> Any:
    for spelling in parameter.spellings:
        if spelling in op.inputs:
            return [read(name) for name in op.inputs[spelling]]
        if op.attrs.get(spelling) not in (None, "", ()):
            return op.attrs[spelling]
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
        known = {name for p in parameters for name in p.spellings}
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
        position = [] if given.kind is given.KEYWORD_ONLY else [str(index)]
        names = (*position, *spellings.get(given.name, given.name.capitalize()).split(), given.name)
        result.append(_Parameter(given.name, kind, given.default, names))
    return result
