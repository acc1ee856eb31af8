"""How our nodes become ONNX nodes, which a lowering writes with `put`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nbpasses.formats.emitter import Untranslatable
from nbpasses.formats.lowering import BaseLowering, Function, Rules
from nbpasses.formats.onnx.opaque import Original, original_of
from nbpasses.formats.spelled_out import SPELLED_OUT
from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import constant, emit, narrow

#: The first with blocks of scales and 4-bit integers. The lowerings hold in later ones too.
OPSET = 21
TO_THE_END = np.iinfo(np.int64).max


@dataclass
class Step:
    """An ONNX node on values that have no names yet. An absent input is None."""

    type: str
    inputs: list[Value | None]
    outputs: list[Value]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""
    metadata: Mapping[str, str] = field(default_factory=dict)
    #: An opaque node as its file had it. The inputs end with what its subgraphs read from outside.
    original: Original | None = None


@dataclass
class Body:
    """An ONNX graph. Unlike a region, it may read the values of those around it."""

    inputs: list[Value] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)


LOWERINGS = Rules(SPELLED_OUT)
writes = LOWERINGS.writes


class Lowering(BaseLowering):
    format_name, rules = "ONNX", LOWERINGS

    def __init__(self) -> None:
        super().__init__()
        self.body = Body()
        #: For each cause, a node that it keeps from being written.
        self.refusals: dict[str, str] = {}
        #: For the steps' results that are values of the graph, those values' names.
        self.labels: dict[Value, str] = {}
        self.originals: list[Original] = []
        self._written: dict[Value, Value] = {}
        self._makers: dict[Value, Step] = {}
        self._name = ""

    def inline(self, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
        """Write a copy of the graph's nodes, since lowerings add readers to their values."""
        graph = graph.copy()
        narrow.undo(graph)
        self._written.update(zip(graph.inputs, map(self.written, arguments), strict=True))
        outer = self._name
        for node in graph.nodes:
            self._name = node.scoped_name  # Readers take a node's scope from its name.
            try:
                results = self.lower(node)
            except Untranslatable as error:  # Go on, to name every refusal in one message.
                self.refusals.setdefault(f"{node.op}, {error}", f"`{node.name}`")
                continue
            for value, result in zip(node.outputs, results, strict=False):
                self._written[value] = self.written(result)
                self.labels.setdefault(self.written(result), value.name)
        self._name = outer
        return list(graph.outputs.values())

    def written(self, value: Value) -> Value:
        """The step's result, the input or the weight that holds a value of the graph."""
        return self._written.get(value, value)

    def maker(self, value: Value | None, kind: str) -> Step | None:
        """The step that makes the value, if it is of this type."""
        step = self._makers.get(self.written(value)) if value else None
        return step if step and step.type == kind and not step.original else None

    def without_epilogue(self, node: Node) -> Any:
        if (original := original_of(node)) is None:
            return super().without_epilogue(node)
        self.originals.append(original)
        inputs, operands = list[Value | None](), iter(node.operands)
        for index, count in enumerate(original.operand_counts):
            if isinstance(count, str):
                operand = next(operands)
                inputs.append(operand if count == "tensor" else None)
                continue
            parts, sequence = [next(operands) for _ in range(count)], self.fresh(np.uint8, None)
            if parts:
                self.put("SequenceConstruct", *parts, result=sequence)
            else:
                dtype = original.element_types.get(index) or None
                self.put("SequenceEmpty", result=sequence, dtype=dtype)
            inputs.append(sequence)
        results = [self.like(value) for value in node.outputs]
        self.add(Step(node.op, inputs, results, original=original))
        return results if results[1:] else results[0]

    def several(self, count: int, op: str, /, *operands: Value | None, **attrs: Any) -> list[Value]:
        """Arithmetic on sizes that are known leaves no nodes."""
        given = [value for value in operands if value is not None]
        node = emit(self.graph, op, given, attrs, results=[op] * count)
        known = [array for array in map(constant, node.outputs) if array is not None]
        if len(known) == count:
            return [self.constant(array, array.dtype) for array in known]
        return self.lower(node)

    def put(
        self, kind: str, /, *inputs: Value | None, result: Value | None = None, **attrs: Any
    ) -> Value:
        """Write an ONNX node. By default its result has the type of our node's."""
        result = result or self.like(self.node.output)
        return self.put_several(kind, inputs, [result], **attrs)[0]

    def put_several(
        self, kind: str, inputs: Sequence[Value | None], results: list[Value], /, **attrs: Any
    ) -> list[Value]:
        attrs = {name: given for name, given in attrs.items() if given is not None}
        self.add(Step(kind, list(inputs), results, attrs))
        return results

    def add(self, step: Step) -> None:
        step.inputs = [value and self.written(value) for value in step.inputs]
        step.name = step.name or self._name
        for value in step.outputs:
            value.name = f"{step.name}.{step.type}"
        self._makers.update(dict.fromkeys(step.outputs, step))
        self.body.steps.append(step)

    @contextmanager
    def subgraph(self, *inputs: Value) -> Iterator[Body]:
        """What is written inside goes to a new body, whose outputs the caller sets."""
        outer, body = self.body, Body(list(inputs))
        self.body = body
        try:
            yield body
            results, made = body.outputs, {value for step in body.steps for value in step.outputs}
            body.outputs = []
            for value in results:  # Each must be made in the body, and have a name of its own.
                if (result := self.written(value)) not in made:
                    result = self.put("Identity", value, result=self.like(value))
                made.discard(result)
                body.outputs.append(result)
        finally:
            self.body = outer


#: An op that takes several nodes must not round to float16 between them.
HALVES = {"float16": "float32"}
#: ONNX, or ONNX Runtime, has little arithmetic on these.
SHORT_INTEGERS = {
    **dict.fromkeys(("bool", "int8", "uint8", "int16", "uint16"), "int32"),
    "uint32": "int64",
}
AS_FLOATS = {
    **dict.fromkeys(SHORT_INTEGERS, "float32"),
    **dict.fromkeys(("int32", "uint32", "int64", "uint64"), "float64"),
}


def computed_in(*tables: Mapping[str, str]) -> Callable[[Function], Function]:
    """Cast the operands whose dtypes are in the tables, and cast the results back."""
    carriers = {dtype: carrier for table in tables for dtype, carrier in table.items()}

    def decorate(function: Any) -> Any:
        @functools.wraps(function)
        def carried(out: Lowering, *operands: Value, **attrs: Any) -> Any:
            if not any(value.dtype.name in carriers for value in operands):
                return function(out, *operands, **attrs)
            node = out.node
            wide = [out.cast(v, carriers.get(v.dtype.name, v.dtype)) for v in operands]
            results = out.several(len(node.outputs), node.op, *wide, **attrs)
            narrow = [out.cast(a, b.dtype) for a, b in zip(results, node.outputs, strict=True)]
            return narrow if narrow[1:] else narrow[0]

        return carried

    return decorate
