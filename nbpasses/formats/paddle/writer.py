"""A graph as the blocks of a ProgramDesc."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nbpasses.formats.emitter import Untranslatable, require
from nbpasses.formats.lowering import refusal
from nbpasses.formats.paddle import write_ops  # noqa: F401
from nbpasses.formats.paddle.barriers import add_barriers, drop_unread
from nbpasses.formats.paddle.blocks import (
    DTYPE_CODES,
    FEED_HOLDER,
    FETCH_HOLDER,
    STEP_SCOPES,
    Block,
    Operation,
    Original,
    Typed,
    Variable,
)
from nbpasses.formats.paddle.lowering import Lowering, Step
from nbpasses.formats.paddle.naming import Naming
from nbpasses.formats.paddle.read_ops.arithmetic import BINARY, UNARY
from nbpasses.formats.paddle.schema import OpDesc
from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import narrow, verify
from nbpasses.ops.misfit import restore
from nbpasses.ops.storage import BORROWED, aliases_base

# Paddle's kernels for these are right when the result is also an operand of the same shape.
_SAFE_IN_PLACE = {*UNARY.split(), *BINARY.values(), "softmax", "batch_norm", "scale", "clip"}
_SAFE_IN_PLACE |= {"relu6", "leaky_relu", "hard_swish", "hard_sigmoid", "swish", "assign"}


class Writer:
    """With `shared`, values that share storage are written as one variable."""

    def __init__(self, graph: Graph, shared: bool) -> None:
        verify(graph)
        self.blocks = [Block(-1)]
        self.naming = Naming()
        self._shared = shared
        self._graph = graph.copy()  # Lowerings add readers to its values.
        narrow.undo(self._graph)
        for block in self._graph.walk():
            restore(block)
        self._parents: dict[Graph, Graph] = {}
        self._block_of = {self._graph: self.blocks[0]}
        self._indices = {self._graph: 0}
        self._refusals: dict[str, str] = {}
        try:
            self._write_top(self._graph, self.blocks[0])
        except Untranslatable as error:
            self._refusals[str(error)] = "an input or an output"
        if self._refusals:
            raise refusal(graph, "a Paddle program", self._refusals)
        if not shared:
            drop_unread(self.blocks)
            add_barriers(self.blocks, self.naming)

    def _write_top(self, graph: Graph, block: Block) -> None:
        naming = self.naming
        inputs = [naming.hold(value, naming.claim(value.name), block) for value in graph.inputs]
        for name, value in graph.outputs.items():
            key = self._key(graph, value) if value.producer else None
            if name not in inputs and naming.claim(name, key) != name:
                naming.claim(name)  # The value is already another output.
        feed, fetch = (self._holder(block, kind) for kind in (FEED_HOLDER, FETCH_HOLDER))
        for column, name in enumerate(inputs):
            block.ops.append(Operation("feed", {"X": [feed]}, {"Out": [name]}, {"col": column}))
        self._write_nodes(graph)
        for name, value in graph.outputs.items():
            require(name not in inputs or self._name(value) == name, f"`{name}` names two tensors")
            if self._name(value) != name:
                naming.hold(Value(name, value.dtype, value.shape), name, block)
                block.ops.append(_assign(name, self._name(value)))
        for column, name in enumerate(graph.outputs):
            block.ops.append(Operation("fetch", {"X": [name]}, {"Out": [fetch]}, {"col": column}))
        if not naming.weights:  # Paddle 2 refuses a weights file that holds none.
            self._name(graph.add_weight("unused", np.zeros(1, np.float32)))

    def _holder(self, block: Block, kind: int) -> str:
        name = self.naming.claim({FEED_HOLDER: "feed", FETCH_HOLDER: "fetch"}.get(kind, "scopes"))
        block.variables[name] = Variable(name, np.dtype(np.uint8), None, kind != STEP_SCOPES, kind)
        return name

    def _name(self, value: Value) -> str:
        return self.naming.of(value, self.blocks[0])

    def _key(self, graph: Graph, value: Value) -> tuple[Any, ...]:
        """Values with one key are one variable, which belongs to the key's graph."""
        # Paddle has no views, and declares one dtype for a variable.
        if not self._shared or (value.producer and aliases_base(value.producer, value)):
            return graph, value.name
        while value.storage in graph.attrs.get(BORROWED, ()) and graph in self._parents:
            graph = self._parents[graph]
        return graph, value.storage, value.dtype, value.shape == ()

    def _define(self, graph: Graph, value: Value, **kind: int) -> str:
        key = self._key(graph, value)
        name = self.naming.claim(key[1], key)
        return self.naming.hold(value, name, self._block_of[key[0]], **kind)

    def _write_nodes(self, graph: Graph) -> None:
        for node in graph.nodes:
            try:
                if node.op in ("if", "while"):
                    (self._write_if if node.op == "if" else self._write_while)(graph, node)
                elif node.source and isinstance(node.source.payload, Original):
                    self._write_opaque(graph, node, node.source.payload)
                else:
                    self._write_node(graph, node)
            except Untranslatable as error:
                self._refusals.setdefault(f"{node.op}, {error}", f"`{node.name}`")
                for value in node.outputs:  # Go on, to name every refusal in one message.
                    stand_in = Value(value.name, np.dtype(bool), None)
                    self.naming.names[value] = self._define(graph, stand_in)

    def _write_node(self, graph: Graph, node: Node) -> None:
        lowering = Lowering()
        results, steps = lowering.lower(node), lowering.steps
        made = {value for step in steps for values in step.outputs.values() for value in values}
        for result, value in zip(results, node.outputs, strict=False):
            name = self._define(graph, value)
            is_free = result in made and result not in self.naming.names and not result.weight
            if is_free and self._may_write(name, result, steps):
                self.naming.names[result] = name
            else:
                steps.append(Step("assign", {"X": [result]}, {"Out": [value]}))
        self._append(self._block_of[graph], node, steps)

    def _may_write(self, name: str, result: Value, steps: list[Step]) -> bool:
        """Whether no step needs what the variable holds once `result` has been written to it."""
        for step in reversed(steps):
            reads = [v for values in step.inputs.values() for v in values]
            needed = [value for value in reads if self.naming.names.get(value) == name]
            if any(result in values for values in step.outputs.values()):
                fits = all(value.shape == result.shape for value in needed)
                return not needed or (fits and step.type in _SAFE_IN_PLACE)
            if needed:
                break
        return False

    def _append(self, block: Block, node: Node, steps: Sequence[Step]) -> None:
        for step in steps:
            for value in (value for values in step.outputs.values() for value in values):
                if value not in self.naming.names and value.weight is None:
                    self.naming.hold(value, self.naming.claim(f"{node.name}.tmp"), block)
            inputs, outputs = (
                {slot: [self._name(value) for value in values] for slot, values in slots.items()}
                for slots in (step.inputs, step.outputs)
            )
            block.ops.append(Operation(step.type, inputs, outputs, step.attrs, node.scope))

    def _write_opaque(self, graph: Graph, node: Node, original: Original) -> None:
        assert node.source is not None
        require(node.source.format == "paddle", "it is a PIR op with no translation")
        block = self._block_of[graph]
        inputs: dict[str, list[str]] = {}
        outputs: dict[str, list[str]] = {}
        for value, slot, kind in zip(
            node.outputs, original.output_slots, original.output_kinds, strict=True
        ):
            outputs.setdefault(slot, []).append(self._define(graph, value, kind=kind))
        for value, slot in zip(node.inputs, original.input_slots, strict=True):
            if slot.startswith(">"):
                block.ops.append(_assign(outputs[slot[1:]][0], self._name(value)))
            else:
                inputs.setdefault(slot, []).append(self._name(value))
        require("sub_block" not in node.attrs, "it has a block that was not read")
        if original.message is not None:
            message = OpDesc.FromString(original.message)
            block.ops.append(Operation(node.source.type, inputs, outputs, message=message))

    def _condition(self, block: Block, node: Node, value: Value) -> Value:
        lowering = Lowering()
        value = lowering.cast(value, bool)
        self._append(block, node, lowering.steps)
        return value

    def _write_region(self, graph: Graph, region: Graph, arguments: Sequence[str]) -> int:
        index = self._indices[region] = len(self.blocks)
        self.blocks.append(Block(self._indices[graph]))
        self._parents[region], self._block_of[region] = graph, self.blocks[index]
        self.naming.names.update(zip(region.inputs, arguments, strict=True))
        self._write_nodes(region)
        return index

    def _outer_names(self, index: int) -> tuple[list[str], list[str]]:
        """The variables of enclosing blocks that a block reads, and those that it writes."""
        block = self.blocks[index]
        reads = dict.fromkeys(name for op in block.ops for name in op.reads)
        writes = dict.fromkeys(name for op in block.ops for name in op.writes)
        return (
            [name for name in reads if name not in block.variables],
            [name for name in writes if name not in block.variables],
        )

    def _write_if(self, graph: Graph, node: Node) -> None:
        block, naming = self._block_of[graph], self.naming
        condition = self._condition(block, node, node.inputs[0])
        test, arguments = self._name(condition), [self._name(value) for value in node.inputs[1:]]
        negated = naming.temporary(condition, f"{node.name}.else", block)
        sides = []
        for region, guard in zip(node.regions, (test, negated), strict=True):
            index = self._write_region(graph, region, arguments)
            results = [(self._name(value), value) for value in region.outputs.values()]
            side = [naming.temporary(v, f"{node.name}.{region.name}", block) for _, v in results]
            self.blocks[index].ops += map(_assign, side, (name for name, _ in results))
            sides.append(side)
            if guard == negated:
                block.ops.append(Operation("logical_not", {"X": [test]}, {"Out": [negated]}))
            reads, writes = self._outer_names(index)
            outputs = {"Out": writes, "Scope": [self._holder(block, STEP_SCOPES)]}
            attrs = {"sub_block": Typed("block_idx", index), "is_scalar_condition": True}
            inputs = {"Cond": [guard], "Input": reads}
            block.ops.append(Operation("conditional_block", inputs, outputs, attrs, node.scope))
        mask_value = Value("mask", np.dtype(np.int32), condition.shape)
        mask = naming.temporary(mask_value, f"{node.name}.mask", block)
        dtypes = {"in_dtype": DTYPE_CODES["bool"], "out_dtype": DTYPE_CODES["int32"]}
        block.ops.append(Operation("cast", {"X": [test]}, {"Out": [mask]}, dtypes))
        for value, true, false in zip(node.outputs, *sides, strict=True):
            name = self._define(graph, value, kind=block.variables[true].kind)
            inputs = {"X": [false, true], "Mask": [mask]}
            block.ops.append(Operation("select_input", inputs, {"Out": [name]}))

    def _write_while(self, graph: Graph, node: Node) -> None:
        block, naming, (body,) = self._block_of[graph], self.naming, node.regions
        first = [self._condition(block, node, node.inputs[0]), *node.inputs[1:]]
        names = [self._name(value) for value in first]
        state = [naming.temporary(first[0], f"{node.name}.condition", block)]
        for value, initial in zip(node.outputs, first[1:], strict=False):
            state.append(self._define(graph, value, kind=naming.kind_of(initial)))
        block.ops += map(_assign, state, names)
        index = self._write_region(graph, body, state[1:] + names[len(state) :])
        inner, (again, *carried) = self.blocks[index], body.outputs.values()
        sources = []
        for target, value in zip(
            state, [self._condition(inner, node, again), *carried], strict=True
        ):
            source = self._name(value)
            if source in state and source != target:  # It may be overwritten before it is read.
                inner.ops.append(
                    _assign(naming.temporary(value, f"{node.name}.old", inner), source)
                )
                source = inner.ops[-1].writes[0]
            sources.append(source)
        inner.ops += map(_assign, state, sources)
        reads, writes = self._outer_names(index)
        inputs = {"X": list(dict.fromkeys(reads + state[1:])), "Condition": state[:1]}
        outputs = {"Out": writes, "StepScopes": [self._holder(block, STEP_SCOPES)]}
        attrs = {"sub_block": Typed("block_idx", index), "is_test": True}
        block.ops.append(Operation("while", inputs, outputs, attrs, node.scope))


def _assign(target: str, source: str) -> Operation:
    return Operation("assign", {"X": [source]}, {"Out": [target]})
