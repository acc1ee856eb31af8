"""A network as a graph: each read binds to a variable's newest value, and each write makes one."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from nbpasses.errors import FormatError, GraphError, ShapeError
from nbpasses.formats.emitter import Untranslatable, fixed, require
from nbpasses.formats.paddle import read_ops  # noqa: F401
from nbpasses.formats.paddle.blocks import (
    BFLOAT16_BITS,
    BIND,
    IF,
    RAW,
    TENSOR,
    TENSOR_ARRAY,
    WHILE,
    Network,
    Operation,
    Original,
    Variable,
    nested,
)
from nbpasses.formats.paddle.call import (
    DESC_RULES,
    HARMLESS,
    PIR_RULES,
    Call,
    Rule,
)
from nbpasses.formats.paddle.scope import Scope
from nbpasses.ir import UNKNOWN, Graph, Node, Shape, Source, Value, Weight
from nbpasses.ops import emit, infer_node
from nbpasses.ops.misfit import MISFIT, misfit_attrs

OPAQUE_PREFIX = "paddle."
# What Paddle 2 puts in a variable that Python left undefined on one path.
_UNDEFINED = 1.77113e27


class Reader:
    """`graph` is the result; `versions` gives, for each variable, the values written to it."""

    def __init__(self, name: str, network: Network, weights: Mapping[str, Weight]) -> None:
        self.network, self.variables = network, network.variables
        self.graph = Graph(name)
        self.versions: dict[str, list[Value]] = {}
        self._format = "pir" if network.is_pir else "paddle"
        self._rules = PIR_RULES if network.is_pir else DESC_RULES
        self._reads = Counter(name for op in nested(network.ops) for name in op.reads)
        self._reads.update(variable for _, variable in network.outputs)
        self._counts: Counter[str] = Counter()
        self._top = Scope(self.graph)
        self._top.unread_weights = dict(weights)
        self._add_inputs()
        self._block(self._top, network.ops)
        for output, variable in network.outputs:
            while output in self.graph.outputs:
                output += "_again"
            self.graph.set_output(output, self._read(self._top, variable, "fetch"))

    def _add_inputs(self) -> None:
        for name in self.network.inputs:
            variable = self.variables.get(name)
            if variable is None or name in self._top.values:
                raise FormatError(f"the input `{name}` is not declared, or is fed twice")
            self._top.values[name] = self.graph.add_input(name, variable.dtype, _labelled(variable))

    def _fresh_name(self, op: str) -> str:
        self._counts[op] += 1
        return f"{op}_{self._counts[op] - 1}"

    def _block(self, scope: Scope, ops: Sequence[Operation]) -> None:
        for op in ops:
            if op.type in (IF, WHILE) and op.bodies:
                (self._if if op.type == IF else self._while)(scope, op)
            elif op.type == BIND:
                values = [self._read(scope, name, "control flow or fetch") for name in op.reads]
                scope.values.update(zip(op.writes, values, strict=False))
            elif op.type != "assign" or op.reads != op.writes:
                self._leaf(scope, op)

    def _read(self, scope: Scope, name: str, reader: str) -> Value:
        value = scope.find(name)
        if value is not None:
            return value
        variable = self.variables.get(name)
        if variable is None or variable.kind == TENSOR:
            raise FormatError(
                f"`{name}` is read (by {reader}) before anything writes it: "
                "the ops form a cycle, or are out of order"
            )
        value = scope.values[name] = self._empty(scope, variable)
        return value

    def _empty(self, scope: Scope, variable: Variable) -> Value:
        payload = Original(None, (), ("Out",), (variable.kind,))
        source = Source(self._format, "variable", variable.name, payload)
        node = Node(f"{OPAQUE_PREFIX}variable", self._fresh_name("variable"), (), source=source)
        value = scope.graph.new_value(variable.name, variable.dtype, None)
        scope.graph.insert(node, [value])
        return value

    def _leaf(self, scope: Scope, op: Operation) -> None:
        rule = self._rules.get(op.type)
        if rule is None:
            self._opaque(scope, op, None)
            return
        slots = [str(index) for index in range(8)] if self.network.is_pir else rule.results
        declared = [self.variables.get(name) for s in slots for name in op.outputs.get(s, ())]
        for name in op.reads:  # First, so that undoing a translation leaves them alone.
            scope.find(name)
        source = Source(self._format, op.type, op.writes[0] if op.writes else "")
        call = Call(scope.graph, op, source, declared, self._fresh_name, self.network.dialect)
        try:
            results = self._translate(scope, op, rule, call, slots)
        except (Untranslatable, GraphError) as error:
            reason, misfits = str(error), isinstance(error, ShapeError)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            reason, misfits = f"its options are malformed ({error})", False
        else:
            for name, value in results.items():
                self._write(scope, name, value, is_new=value in call.made)
            return
        call.undo()
        node = self._opaque(scope, op, reason)
        if misfits and scope.parent is not None:  # No fault, unless this region runs.
            node.op, node.attrs = MISFIT, misfit_attrs(reason, node.outputs)

    def _translate(
        self, scope: Scope, op: Operation, rule: Rule, call: Call, slots: Sequence[str]
    ) -> dict[str, Value]:
        for name in op.reads + op.writes:
            variable = self.variables.get(name)
            if variable and (variable.kind not in (TENSOR, RAW) or variable.dtype == BFLOAT16_BITS):
                require(not self._reads[name], f"`{name}` is bfloat16, or is not a tensor")
        made = rule.apply(call, op, lambda name: self._read(scope, name, op.type))
        results: dict[str, Value] = {}
        for slot, values in zip(slots, made if isinstance(made, tuple) else (made,), strict=False):
            if values is not None and slot in op.outputs:
                values = values if isinstance(values, list) else [values]
                results.update(zip(op.outputs[slot], values, strict=True))
        for name in op.writes:
            if name not in results:  # Batch norm lists its statistics, and leaves them alone.
                require(name in op.reads or not self._reads[name], f"its result `{name}` is used")
            elif (variable := self.variables.get(name)) is not None:
                is_state = variable.is_weight and name not in self._top.unread_weights
                require(not is_state, f"it keeps `{name}` from one run to the next")
                results[name] = _as_declared(call, results[name], variable)
        return results

    def _write(self, scope: Scope, name: str, value: Value, is_new: bool) -> None:
        scope.values[name] = value
        if is_new and not self.network.is_pir:
            versions = self.versions.setdefault(name, [])
            wanted = f"{name}@{len(versions)}" if versions or name in self.network.inputs else name
            if value.name != wanted:
                scope.graph.rename(value, wanted)
            versions.append(value)

    def _opaque(self, scope: Scope, op: Operation, reason: str | None) -> Node:
        inputs = [
            (slot, self._read(scope, name, op.type))
            for slot, names in op.inputs.items()
            for name in names
            if name != "@EMPTY@" and (scope.find(name) or name not in op.writes)
        ]
        unknown = Variable("", np.dtype(np.float32), None)
        results = [
            (slot, name, self.variables.get(name, unknown))
            for slot, names in op.outputs.items()
            for name in names
        ]
        # An op that writes to an array keeps the rest of it, so it reads it too.
        inputs += [
            (f">{slot}", old)
            for slot, name, variable in results
            if variable.kind == TENSOR_ARRAY and op.inputs and op.type != "assign"
            if (old := scope.find(name))
        ]
        payload = Original(
            op.message and op.message.SerializeToString(),
            tuple(slot for slot, _ in inputs),
            tuple(slot for slot, _, _ in results),
            tuple(variable.kind for _, _, variable in results),
        )
        node = Node(
            OPAQUE_PREFIX + op.type,
            self._fresh_name(op.type),
            [value for _, value in inputs],
            {key: content for key, content in op.attrs.items() if key not in HARMLESS},
            scope=op.scope,
            source=Source(self._format, op.type, op.writes[0] if op.writes else "", payload),
        )
        if reason:
            node.hints["unsupported"] = reason
        values = [scope.graph.new_value(node.name, v.dtype, v.shape) for _, _, v in results]
        scope.graph.insert(node, values)
        for (_, name, _), value in zip(results, values, strict=True):
            self._write(scope, name, value, is_new=True)
        return node

    def _region(self, scope: Scope, name: str, ops: list[Operation], loops: bool) -> Scope:
        inner = Scope(Graph(name), scope, set(_written([ops])) if loops else ())
        self._block(inner, ops)
        return inner

    def _kept(self, op: Operation, regions: Sequence[Scope]) -> list[str]:
        """The variables that the op writes and that are read after it, or in its next round."""
        inside = Counter(name for each in nested([op]) for name in each.reads)
        return [
            name
            for name in _written(op.bodies)
            if self._reads[name] > inside[name] or any(name in r.captured for r in regions)
            if any(name in region.values for region in regions)
        ]

    def _if(self, scope: Scope, op: Operation) -> None:
        condition = self._read(scope, op.reads[0], "an if/else")
        regions = [
            self._region(scope, name, body, loops=False)
            for name, body in zip(("then", "else"), op.bodies, strict=True)
        ]
        kept = self._kept(op, regions)
        for index, name in enumerate(kept):
            values = [region.find(name) for region in regions]
            like = max(filter(None, values), key=_says_most)
            for region, value in zip(regions, values, strict=True):
                if value is None or _is_marker(value):
                    value = self._placeholder(region, name, like)
                value = _retyped(region.graph, value, like)
                region.graph.set_output(f"result_{index}", value)
        names = list(dict.fromkeys(name for region in regions for name in region.captured))
        operands = [self._read(scope, name, "an if/else") for name in names]
        for region in regions:
            region.graph.inputs = list(map(region.capture, names, operands))
        self._control(scope, "if", [condition, *operands], regions, kept)

    def _while(self, scope: Scope, op: Operation) -> None:
        condition = self._read(scope, op.reads[0], "a loop")
        body = self._region(scope, "body", op.bodies[0], loops=True)
        body.graph.set_output("condition", self._read(body, op.reads[0], "a loop"))
        kept, operands = self._kept(op, [body]), []
        for index, name in enumerate(kept):
            first, last = scope.find(name), body.values[name]
            if first is None or (name not in body.captured and _is_marker(first)):
                first = self._placeholder(scope, name, last)
            operands.append(first if name in body.captured else _retyped(scope.graph, first, last))
            body.graph.set_output(f"result_{index}", last)
        names = list(dict.fromkeys([*kept, *body.captured]))
        operands += [self._read(scope, name, "a loop") for name in names[len(kept) :]]
        body.graph.inputs = list(map(body.capture, names, operands))
        self._control(scope, "while", [condition, *operands], [body], kept)

    def _placeholder(self, scope: Scope, name: str, like: Value) -> Value:
        """For a variable that holds nothing on this path."""
        variable = self.variables.get(name)
        if variable is not None and variable.kind != TENSOR:
            return self._empty(scope, variable)
        shape = tuple(dim if isinstance(dim, int) else 1 for dim in like.shape or ())
        attrs = {"shape": shape, "dtype": like.dtype.name}
        return emit(scope.graph, "full", (), attrs, name=self._fresh_name("full")).output

    def _control(
        self, scope: Scope, op: str, operands: list[Value], regions: list[Scope], kept: list[str]
    ) -> None:
        source = Source(self._format, op, kept[0] if kept else "")
        graphs = [region.graph for region in regions]
        node = Node(op, self._fresh_name(op), operands, regions=graphs, source=source)
        scope.graph.insert(node, [scope.graph.new_value(node.name, bool, None) for _ in kept])
        infer_node(node)
        for name, value in zip(kept, node.outputs, strict=True):
            self._write(scope, name.partition("@selected")[0], value, is_new=True)
            scope.values[name] = value


def _written(bodies: Sequence[list[Operation]]) -> list[str]:
    """In order, less the variables that are only assigned to themselves."""
    ops = (op for body in bodies for op in nested(body))
    changing = (op for op in ops if op.type != "assign" or op.reads != op.writes)
    return list(dict.fromkeys(name for op in changing for name in op.writes))


def _is_marker(value: Value) -> bool:
    known = fixed(value)
    return known is not None and known.size == 1 and np.isclose(known.item(), _UNDEFINED)


def _says_most(value: Value) -> tuple[bool, bool, bool]:
    """Of what a variable holds on two paths, the one to take its type from."""
    return not _is_marker(value), value.weight is None, value.dtype.kind == "f"


def _retyped(graph: Graph, value: Value, like: Value) -> Value:
    """Paddle lets a variable's dtype and rank depend on the path. A constant takes the other's."""
    known = fixed(value)
    if known is None:
        return value
    if known.size == 1 and like.shape is not None:
        known = known.reshape((1,) * len(like.shape))
    if (known.dtype, known.shape) == (like.dtype, value.shape):
        return value
    retyped = known.astype(like.dtype)
    is_exact = like.dtype.kind == "f" or np.array_equal(retyped, known)
    return graph.add_weight(value.name, retyped) if is_exact else value


def _as_declared(call: Call, value: Value, variable: Variable) -> Value:
    if value.shape == () and variable.shape == (1,) and not call.is_pir:
        # Before 2.5, Paddle had no rank 0.
        maker = value.producer if value in call.made else None
        if maker is not None and maker.op == "squeeze" and maker.inputs[0].shape == (1,):
            value = maker.inputs[0]
            call.graph.remove(maker)
            call.nodes.remove(maker)
        return call.reshape(value, 1)
    if value.shape is None and variable.shape is not None and value in call.made:
        value.shape = (UNKNOWN,) * len(variable.shape)
    return value


def _labelled(variable: Variable) -> Shape | None:
    """Paddle does not name unknown dimensions, so they are named by their usual meaning."""
    shape = variable.shape
    if shape is None:
        return None
    labels = {0: "batch"}
    if len(shape) == 4 and isinstance(shape[1], int):
        labels |= {2: "height", 3: "width"}
    elif len(shape) == 4 and isinstance(shape[3], int):
        labels |= {1: "height", 2: "width"}
    return tuple(
        labels.get(axis, f"{variable.name}.{axis}") if isinstance(dim, str) else dim
        for axis, dim in enumerate(shape)
    )
