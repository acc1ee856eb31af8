"""What lies between the products of a quantised network, on bytes. `quantization_pass` does this.

quantize(product * f + b, s, a)      =  to_bytes(product * (f / s) + b / s, 1, a)
quantize(move(dequantize(x)))        =  move(quantize(dequantize(x)))    for a pad, resize or concat
quantize(anything(dequantize(x)))    =  look_up(x)                       if it is element-wise
dequantize(quantize(x, s, a), t, a)  =  clip(round(x / s), low - a, high - a) * t
"""

import math
from functools import partial
from typing import Any

import numpy as np

from nbpasses.ir import Array, Graph, Node, Value
from nbpasses.ops import OPS, attrs_of, constant, emit, op_of, scalar
from nbpasses.ops.evaluate import evaluate
from nbpasses.ops.quantization import can_end_in_bytes, to_bytes
from nbpasses.ops.registry import is_builtin
from nbpasses.passes.cleanup.identity import fits_rank
from nbpasses.rewrite import Record, other_use, remove_unused, replace
from nbpasses.tuning.kernels import FEW_LANES

VIEWS = ("unsqueeze", "transpose", "assign")
_OF_CONSTANTS = (*VIEWS, "quantize", "dequantize", "cast", "reshape", "multiply", "divide", "scale")
_CLIPS = {"relu": {"min": 0}, "relu6": {"min": 0, "max": 6}}
_EVERY_BYTE = np.arange(256, dtype=np.uint8)


def is_plain(node: Node | None, *ops: str) -> bool:
    """Whether it is one of these built-in ops, with nothing fused and no attribute unknown."""
    if node is None or node.op not in ops or node.epilogue:
        return False
    op, is_known = op_of(node), all(constant(v) is not None for v in node.dynamic_values.values())
    return op is not None and is_builtin(op) and is_known


def is_constant(*values: Value) -> bool:
    """Whether constant folding will make weights of them."""
    pending = list(values)
    for value in pending:
        if value.weight is None:
            if not is_plain(value.producer, *_OF_CONSTANTS):
                return False
            pending += value.producer.operands if value.producer else ()
    return all(value.is_static for value in values)


def _number(value: Value) -> float:
    """NaN, unless it is a constant with no axes."""
    number = scalar(value) if value.shape == () else None
    return math.nan if number is None else float(number)


def _grid(node: Node) -> tuple[float, int] | None:
    """The one scale and zero point with which a conversion of an activation is made."""
    step, origin = map(_number, node.inputs[1:])
    if not (0 < step < math.inf and math.isfinite(origin)) or is_constant(node.inputs[0]):
        return None
    return step, int(origin)


class ByteRewriter:
    """Each public method is a rule for one node."""

    def __init__(self, graph: Graph, record: Record) -> None:
        self.graph, self.record = graph, record
        #: Values that depend on one tensor of bytes: that tensor, and their value for each byte.
        self._functions: dict[Value, tuple[Value, Array]] = {}

    def _emit(self, before: Node, op: str, *operands: Any, **attrs: Any) -> Value:
        name = f"{before.name}.{op}"
        values = [x if isinstance(x, Value) else self.graph.add_weight(name, x) for x in operands]
        return emit(self.graph, op, values, attrs, name=name, before=before).output

    def _next(self, value: Value, *ops: str) -> Node | None:
        """The value's only reader, if it is one of these ops and its other operands are fixed."""
        reader = next(iter(value.readers), None)
        if reader is None or not is_plain(reader, *ops) or other_use(self.graph, value, reader):
            return None
        return reader if reader.inputs[0] is value and is_constant(*reader.operands[1:]) else None

    def _chain(self, value: Value, *ops: str) -> list[Node]:
        chain = []
        while node := self._next(value, *ops):
            chain.append(node)
            value = node.output
        return chain

    def bound(self, node: Node) -> None:
        """Paddle narrows a quantiser's range with a maximum or a minimum, which is a clip."""
        x, limit = node.inputs
        if math.isfinite(end := _number(limit)) and self._next(node.output, "quantize", "minimum"):
            ends = {"min" if node.op == "maximum" else "max": end}
            replace(self.graph, node, self._emit(node, "clip", x, **ends))
            self.record.did(node, "is a clip")

    def rescaling(self, node: Node) -> None:
        """Its factor and bias take in other factors, a batch norm and the result's scale."""
        affine = self._chain(node.output, "multiply")
        if not affine or node.output.dtype != np.float32:
            return
        affine += self._chain(affine[-1].output, "add")[:1]
        if node.op == "integer_conv2d":
            affine += self._chain(affine[-1].output, "batch_norm")
        clips = self._chain(affine[-1].output, "clip", *_CLIPS)
        rounding = self._next([*affine, *clips][-1].output, "quantize")
        step, _ = (rounding and _grid(rounding)) or (1, 0)
        last, ops = rounding if rounding and step != 1 else affine[-1], [each.op for each in affine]
        if last is not rounding and ops in (["multiply"], ["multiply", "add"]):
            return
        factor, shift = (
            self._emit(last, "divide", x, np.float32(step)) for x in self._merged(affine)
        )
        result = self._emit(last, "add", self._emit(last, "multiply", node.output, factor), shift)
        if last is rounding:
            for clip in clips:
                ends = (_CLIPS.get(clip.op) or attrs_of(clip)).items()
                in_steps = {side: end / step for side, end in ends if end is not None}
                result = self._emit(last, "clip", result, **in_steps)
            result = self._emit(last, "quantize", result, np.float32(1), last.inputs[2])
        self.record.did(node, f"its factor and bias took in `{last.name}`", "rescaling")
        replace(self.graph, last, result)

    def _merged(self, affine: list[Node]) -> tuple[Any, Any]:
        """One factor and one shift for these products, sums and batch norms."""
        factor: Any = np.float32(1)
        shift: Any = np.float32(0)
        for node in affine:
            make, numbers = partial(self._emit, node), node.operands[1:]
            if node.op == "batch_norm":
                gain, offset, mean, variance = (
                    make("reshape", x, shape=(-1, 1, 1)) for x in numbers
                )
                spread = make("sqrt", make("scale", variance, bias=attrs_of(node)["epsilon"]))
                gain, shift = make("divide", gain, spread), make("subtract", shift, mean)
                factor, shift = (make("multiply", x, gain) for x in (factor, shift))
                shift = make("add", shift, offset)
            elif node.op == "multiply":
                factor, shift = (make("multiply", x, *numbers) for x in (factor, shift))
            else:
                shift = make("add", shift, *numbers)
        return factor, shift

    def move(self, node: Node) -> None:
        """An op that only moves dequantised numbers moves their bytes instead."""
        (x, *parameters), grid = node.inputs, _grid(node)
        mover = x.producer
        if not (mover and grid and _moves_bytes(mover)) or node.output.dtype != np.uint8:
            return
        if other_use(self.graph, x, node):
            return
        if not all(is_plain(part.producer, "dequantize") for part in mover.operands):
            return
        attrs = mover.attrs | mover.dynamic_values
        if mover.op == "pad":
            filler = np.asarray(attrs_of(mover)["value"], np.float32)
            attrs["value"] = int(to_bytes(filler, scale=grid[0], zero=grid[1]))
        parts = [self._emit(node, "quantize", part, *parameters) for part in mover.operands]
        self.record.did(mover, "moves bytes", "moved_bytes")
        replace(self.graph, node, self._emit(node, mover.op, *parts, **attrs))

    def tabulate(self, node: Node) -> None:
        """For element-wise nodes, in order. Tables hold what the ops' references give."""
        sources, arrays = set[Value](), []
        for value in node.inputs:
            if value.size == 1 and (known := constant(value)) is not None:
                arrays.append(known.reshape(()))
            elif value in self._functions or value.dtype == np.uint8:
                source, array = self._functions.get(value, (value, _EVERY_BYTE))
                sources.add(source)
                arrays.append(array)
            else:
                return
        if len(sources) != 1:
            return
        (source,) = sources
        if source.shape is None or not all(fits_rank(value, source) for value in node.inputs):
            return
        (table,) = evaluate(node, arrays)
        result = node.output
        if node.op == "quantize" and result.dtype == np.uint8:
            if np.array_equal(table, _EVERY_BYTE):
                heir = self._emit(node, "assign", source)
            else:
                heir = self._emit(node, "look_up", source, table=table)
            self.record.did(node, f"is a table of `{source.name}`", "table")
            replace(self.graph, node, heir)
        self._functions[result] = source, table

    def rounding(self, node: Node) -> None:
        """The op before it stores the bytes, or rounds floats if they have one reader."""
        (x, _, zero), readers = node.inputs, list(node.output.readers)
        if (grid := _grid(node)) is None:
            return
        step, origin = grid
        maker = x.producer if x.producer and op_of(x.producer) else None
        can_store = maker and can_end_in_bytes(maker) and zero.dtype == np.uint8
        can_round = step == 1 or (maker and OPS[maker.op].takes_epilogue)
        is_shared = sum(len(reader.output.readers) for reader in readers if reader.outputs) > 1
        if can_round and self._only_dequantized(node) and not (can_store and is_shared):
            self._round_floats(node, step, origin)
        elif can_store:
            self.record.did(node, "can be fused into the op before it", "to_bytes")
            replace(self.graph, node, self._emit(node, "to_bytes", x, scale=step, zero=origin))

    def _only_dequantized(self, node: Node) -> bool:
        y = node.output
        if self.graph.is_output(y) or not y.readers or y.dtype.itemsize > 2:
            return False
        return all(
            is_plain(reader, "dequantize") and reader.inputs[0] is y and _grid(reader)
            for reader in y.readers
        )

    def _round_floats(self, node: Node, step: float, origin: int) -> None:
        x, limits = node.inputs[0], np.iinfo(node.output.dtype)
        steps = x if step == 1 else self._emit(node, "divide", x, np.float32(step))
        low, high = float(limits.min - origin), float(limits.max - origin)
        steps = self._emit(node, "clip", self._emit(node, "round", steps), min=low, max=high)
        self.record.did(node, "rounds floats, and stores no integers", "rounding")
        for reader in list(node.output.readers):
            replace(self.graph, reader, self._dequantized(reader, reader, steps, origin))

    def _dequantized(self, before: Node, node: Node, steps: Value, origin: int) -> Value:
        """The result of `node`, from the integers that it reads, less `origin`, as floats."""
        own_step, own_origin = map(_number, node.inputs[1:])
        shift = origin - own_origin
        centred = self._emit(before, "scale", steps, bias=shift) if shift else steps
        return self._emit(before, "scale", centred, scale=own_step)

    def loading(self, node: Node) -> None:
        """An element-wise op that reads dequantised bytes can load the bytes themselves."""
        codes, result = node.inputs[0], node.output
        if codes.dtype != np.uint8 or not _grid(node):
            return
        for reader in [each for each in result.readers if each.op in OPS and OPS[each.op].fusible]:
            steps = self._emit(reader, "cast", codes, dtype="float32")
            own = self._dequantized(reader, node, steps, 0)
            self.graph.set_inputs(reader, [own if x is result else x for x in reader.inputs])
            self.record.did(reader, f"loads `{codes.name}` as bytes", "loads_bytes")
        remove_unused(self.graph, [result])


def _moves_bytes(node: Node) -> bool:
    """Whether it only picks elements, and has a kernel that does so for bytes."""
    if is_plain(node, "pad"):
        return bool(attrs_of(node)["mode"] == "constant")
    if is_plain(node, "interpolate"):
        old, new = node.inputs[0].shape or (), node.output.shape or ()
        is_image = len(old) == 4 and old[:2] == new[:2] and isinstance(old[1], int)
        return is_image and int(old[1]) >= FEW_LANES and attrs_of(node)["mode"] == "nearest"
    return is_plain(node, "concat", "reshape", "flatten", "squeeze", "unsqueeze")
