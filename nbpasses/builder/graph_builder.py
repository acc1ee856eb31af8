"""The builder: every registered op is one of its methods."""

from __future__ import annotations

import difflib
import inspect
import numbers
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from nbpasses.builder.arguments import as_array, call_signature, dtype_from, spelled_out, split_call
from nbpasses.builder.blocks import OpenGraph
from nbpasses.builder.tensor import Tensor
from nbpasses.errors import GraphError, ShapeError
from nbpasses.ir import UNKNOWN, ArrayWeight, Dim, DType, Graph, Value, Weight
from nbpasses.ops import OPS, Op, emit
from nbpasses.ops.elementwise import common_dtype


class UnknownOp(GraphError, AttributeError):
    """Also an AttributeError, so that `hasattr` and notebook front ends work."""


class GraphBuilder:
    """Write a graph as NumPy-like code.

        b = GraphBuilder()
        x = b.input("x", (1, 3, 32, 32))
        graph = b.build(y=b.relu(b.conv2d(x, weights, padding=1)) + 1)

    Each op is a method, which also takes `name=`. Arrays and numbers become weights.
    """

    def __init__(self, name: str = "graph") -> None:
        self._top = self._block = OpenGraph(name)
        self._scopes: list[str] = []
        self._counts: Counter[str] = Counter()

    def input(self, name: str, shape: Sequence[int | str | None], dtype: Any = "float32") -> Tensor:
        """In `shape`, a name, None or -1 leaves a dimension open."""
        if isinstance(shape, str | numbers.Number):
            raise ShapeError(f"the shape of `{name}` must be a tuple or a list, not {shape!r}")
        graph = self._top.graph
        value = graph.new_value(name, dtype_from(dtype), tuple(_dim(name, dim) for dim in shape))
        if value.name != name:
            raise GraphError(f"the name `{name}` is taken: choose another, or start a new builder")
        graph.inputs.append(value)
        return Tensor(self, self._top, value)

    def weight(self, array: Any, name: str | None = None, dtype: Any = None) -> Tensor:
        """A named copy of `array`, which several ops can share."""
        if not isinstance(array, Weight):
            array = ArrayWeight(as_array(array, None if dtype is None else dtype_from(dtype)))
        value = self._block.graph.add_weight(name or self._fresh("w"), array)
        return Tensor(self, self._block, value)

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        """The ops made inside form a block, which drawings can collapse. Scopes nest."""
        self._scopes.append(name)
        try:
            yield
        finally:
            self._scopes.pop()

    def op(self, op_name: str, /, *arguments: Any, name: str | None = None, **attrs: Any) -> Any:
        """Add an op by its name. Gives a tensor, or a tuple of them for an op such as `split`."""
        op = _find(op_name)
        given, attrs = split_call(op, arguments, attrs)
        operands = self._operands(op, given)
        attrs = spelled_out(op, attrs, len(operands[0].shape or ()) if operands else 0)
        attrs = {key: self._attribute(attribute) for key, attribute in attrs.items()}
        results = self._emit(op_name, operands, attrs, name)
        listed = str(op.signature.return_annotation).startswith("list")
        return results if listed or len(results) > 1 else results[0]

    def cond(
        self,
        condition: Any,
        then: Callable[[], Any],
        otherwise: Callable[[], Any],
        name: str | None = None,
    ) -> Any:
        """If/else. Each function gives a tensor, or a tuple of them, and may read outer tensors."""
        test = self._condition(condition)
        name = name or self._fresh("if")
        blocks = []
        for label, function in (("then", then), ("else", otherwise)):
            with self._region(f"{name}.{label}") as block:
                returned = function()
                self._yield(_listed(returned))
            blocks.append(block)
        outer = list(blocks[0].captured | blocks[1].captured)
        for block in blocks:
            block.graph.inputs = [block.capture(value) for value in outer]
        results = self._emit("if", [test, *outer], {}, name, [block.graph for block in blocks])
        return results if isinstance(returned, list | tuple) else results[0]

    def while_loop(
        self,
        condition: Callable[..., Any],
        body: Callable[..., Any],
        state: Any,
        name: str | None = None,
    ) -> Any:
        """`while condition(*state): state = body(*state)`. Gives the last state.

        `state` is a tensor, or a tuple of tensors and numbers. The functions may read outer ones.
        """
        first = [part if isinstance(part, Tensor) else self.weight(part) for part in _listed(state)]
        test = self._condition(condition(*first))
        name = name or self._fresh("while")
        with self._region(f"{name}.body") as block:
            carried = [
                block.graph.add_input(f"{name}.state{position}", part.dtype, part.value.shape)
                for position, part in enumerate(first)
            ]
            following = _listed(body(*(Tensor(self, block, value) for value in carried)))
            if len(following) != len(first):
                raise ShapeError(f"the body takes {len(first)} values but gives {len(following)}")
            following = [
                Tensor(self, block, self._value(new, old.dtype))
                for new, old in zip(following, first, strict=True)
            ]
            again = self._condition(condition(*following))
            self._yield([Tensor(self, block, again), *following])
        operands = [test, *map(self._value, first), *block.captured]
        results = self._emit("while", operands, {}, name, [block.graph])
        return results if isinstance(state, list | tuple) else results[0]

    def build(self, *unnamed: Tensor, **outputs: Tensor) -> Graph:
        """A graph of all that was written so far. The builder can go on without changing it."""
        if self._block is not self._top:
            raise GraphError("`build` cannot be called inside a branch or a loop's body")
        if not (unnamed or outputs) or not all(isinstance(part, Tensor) for part in unnamed):
            raise GraphError("give `build` the graph's outputs, as in `b.build(y=tensor)`")
        named = {part.name: part for part in unnamed} | outputs
        wanted = {name: self._value(part) for name, part in named.items()}
        graph = self._top.graph.copy()
        twins = {value.name: value for value in graph.values + graph.weights}
        for name, value in wanted.items():
            if value.name not in twins:  # A weight that no op reads.
                twins[value.name] = Value(value.name, value.dtype, value.shape, value.weight)
            graph.set_output(name, twins[value.name])
        return graph

    def __getattr__(self, op_name: str) -> Callable[..., Any]:
        op = _find(op_name)

        def method(*arguments: Any, **attrs: Any) -> Any:
            return self.op(op_name, *arguments, **attrs)

        method.__name__ = method.__qualname__ = op_name
        method.__doc__ = f"Add the op `{op_name}`. {inspect.getdoc(op.reference) or ''}".strip()
        method.__signature__ = call_signature(op)  # type: ignore[attr-defined]
        return method

    def __dir__(self) -> list[str]:
        ops = (name for name, op in OPS.items() if "regions" not in op.attributes)
        return sorted({*super().__dir__(), *ops})

    def __repr__(self) -> str:
        graph = self._top.graph
        return f"<GraphBuilder {graph.name}: {len(graph.inputs)} inputs, {len(graph)} ops so far>"

    def _fresh(self, stem: str) -> str:
        self._counts[stem] += 1
        return f"{stem}_{self._counts[stem] - 1}"

    def _emit(
        self,
        op_name: str,
        operands: Sequence[Value],
        attrs: dict[str, Any],
        name: str | None,
        regions: Sequence[Graph] = (),
    ) -> tuple[Tensor, ...]:
        node = emit(
            self._block.graph,
            op_name,
            operands,
            attrs,
            name=name or self._fresh(op_name),
            regions=regions,
            scope="/".join(self._scopes),
        )
        return tuple(Tensor(self, self._block, value) for value in node.outputs)

    def _value(self, given: Any, beside: DType | None = None) -> Value:
        if not isinstance(given, Tensor):
            return self.weight(given, dtype=beside).value
        if given.builder is not self:
            raise GraphError(
                f"`{given.name}` belongs to another builder: run the cell that made it again"
            )
        return self._block.reach(given.value, given.block)

    def _operands(self, op: Op, given: Sequence[Any]) -> list[Value]:
        """Constants take the dtype of the tensor that they are combined with."""
        masks = 1 if op.name == "where" else 0
        beside = None
        if op.elementwise or op.dtype is common_dtype:
            beside = next((p.dtype for p in given[masks:] if isinstance(p, Tensor)), None)
        return [self._value(part, beside if i >= masks else None) for i, part in enumerate(given)]

    def _attribute(self, given: Any) -> Any:
        if isinstance(given, list | tuple) and any(isinstance(part, Tensor) for part in given):
            parts = [part.reshape(-1) if isinstance(part, Tensor) else [part] for part in given]
            given = self.op("concat", parts)
        return self._value(given) if isinstance(given, Tensor) else given

    def _condition(self, given: Any) -> Value:
        value = self._value(given)
        if value.dtype != np.bool_:
            raise ShapeError(f"the condition `{value!r}` must be boolean, such as `x.sum() > 0`")
        return value

    @contextmanager
    def _region(self, name: str) -> Iterator[OpenGraph]:
        outer, scopes = self._block, self._scopes
        self._block, self._scopes = OpenGraph(name, outer), []
        try:
            yield self._block
        finally:
            self._block, self._scopes = outer, scopes

    def _yield(self, results: Sequence[Any]) -> None:
        for position, result in enumerate(results):
            self._block.graph.set_output(f"result{position}", self._value(result))


def _find(op_name: str) -> Op:
    if op_name not in OPS:
        close = " or ".join(difflib.get_close_matches(op_name, [*OPS, *dir(GraphBuilder)]))
        hint = f"did you mean {close}?" if close else "declare it with `nbp.register_op`"
        raise UnknownOp(f"there is no op `{op_name}`: {hint}")
    return OPS[op_name]


def _listed(given: Any) -> list[Any]:
    if given is None:
        raise GraphError("a branch or a loop's body must return its results")
    return list(given) if isinstance(given, list | tuple) else [given]


def _dim(name: str, given: Any) -> Dim:
    if isinstance(given, str):
        return given
    if given is None or given == -1:
        return UNKNOWN
    if not isinstance(given, numbers.Integral) or given < 0:
        raise ShapeError(f"a dimension of `{name}` must be a whole number or a name, not {given!r}")
    return int(given)
