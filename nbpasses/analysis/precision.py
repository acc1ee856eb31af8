"""Which values a rewrite may round differently. docs/numbers.md states the rule.

`floor(41 / 41)` is 1, but `floor(41 * (1 / 41))` is 0. So a value must keep every bit if it reaches
an op that magnifies its last digit, unless a trained layer lies between: what such a layer gives
meets a threshold only by chance.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nbpasses.analysis.constants import Numbers, has_trained_filters, numbers_of
from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import OPS, attrs_of, op_of, scalar
from nbpasses.ops.carried import EXTEND
from nbpasses.ops.narrow import PLAIN_LAYERS
from nbpasses.ops.registry import is_builtin
from nbpasses.tuning.numbers import LARGE_GAIN, NEAR_ZERO_DEVIATIONS

_LAYERS = ("conv2d", "conv2d_transpose", "conv_nd", "conv_nd_transpose", "matmul", *PLAIN_LAYERS)
# A small change to an operand of these ops is a small change to the result. So it is for views.
# Any other op, also a new or an unknown one, is taken to depend on the last digit.
_SMOOTH = frozenset(
    (
        *(*_LAYERS, "einsum", "attention", "softmax", "log_softmax", "logsumexp", "batch_norm"),
        *("add", "subtract", "multiply", "divide", "scale", "square", "pow", "abs", "cast"),
        *("maximum", "minimum", "where", "clip", "relu", "relu6", "leaky_relu", "prelu", "elu"),
        *("exp", "expm1", "sigmoid", "tanh", "erf", "atan", "gelu", "silu", "softplus", "mish"),
        *("hardsigmoid", "hardswish", "simple_rnn", "gru", "lstm", "interpolate", "resample"),
        *("pool2d", "adaptive_pool2d", "pool_nd", "sum", "mean", "max", "min", "cumsum"),
        *("pad", "tril", "triu", "take_along_axis", "gather_nd", "set_value", "rotary"),
    )
)
# Their results' last digits differ between runtimes, whatever the operands.
_APPROXIMATE = ("layer_norm", "rms_norm", "softmax", "attention", "simple_rnn", "gru", "lstm")
Fact = TypeVar("Fact")


class _Gain(NamedTuple):
    """How much a change to a value is magnified. If that is without limit, `at` says where."""

    factor: float = 1.0
    at: str = ""


class _Step(NamedTuple):
    """A node's op or one of its fused ops. None stands for what the step before it gave."""

    op: str
    attrs: Mapping[str, Any]
    operands: tuple[Value | None, ...]


class Precision:
    """Answers stay true while a pass edits the graph, since no edit changes what a value means."""

    def __init__(self, graph: Graph, is_region: bool = False) -> None:
        self._graph, self._is_region = graph, is_region
        self._gains: dict[Value, _Gain] = {}
        self._approximate: dict[Value, bool] = {}

    def why_exact(self, value: Value) -> str | None:
        """Why `value` must keep every bit, or None if a rewrite may round it differently."""
        at = _solve(self._gains, value, _followers, self._gain).at
        return f"`{value.name}` reaches {at}, where its last digit may matter" if at else None

    def why_exact_result(self, node: Node) -> str | None:
        """The same for the result of the node's own op, before any fused steps."""
        if why := self.why_exact(node.output):
            return why
        gain = _through(node, list(_steps(node))[1:], self._gains[node.output])
        return f"the steps fused into `{node.name}` may need its last digit" if gain.at else None

    def is_approximate(self, value: Value) -> bool:
        """Whether it is computed from trained layers alone, and so has no exact digits to lose."""
        return _solve(self._approximate, value, _sources, self._is_approximate)

    def why_as_written(self, layer: Node, result: Value | None = None) -> str | None:
        """Why a convolution or matmul must sum the very products that it does, or None if they may
        be scaled or regrouped. `result` is the last value that the rewrite replaces.
        """
        why: str | None = f"`{layer.inputs[0].name}` may hold exact or large numbers"
        if self.is_approximate(layer.inputs[0]):
            if _adds_trained_bias(layer):
                return None
            why = self.why_exact(result) if result else self.why_exact_result(layer)
        if why is None or _is_trained(layer):
            return None
        return f"`{layer.name}` counts, selects or subtracts exactly, and {why}"

    def cancels_mean(self, batch_norm: Node) -> bool:
        """Whether `x * factor + shift` would lose digits that `(x - mean) * factor` keeps."""
        mean, variance = (operand.weight for operand in batch_norm.operands[3:])
        if mean is None or variance is None or self.is_approximate(batch_norm.inputs[0]):
            return False
        if not (mean.available and variance.available and numbers_of(mean).largest):
            return False
        spread = np.sqrt(np.abs(variance.array() + attrs_of(batch_norm)["epsilon"]))
        is_far = (np.abs(mean.array()) > NEAR_ZERO_DEVIATIONS * spread).any()
        return bool(is_far or self.why_exact_result(batch_norm))

    def _gain(self, value: Value) -> _Gain:
        if self._is_region and self._graph.is_output(value):
            return _Gain(math.inf, "the end of its branch or loop")
        gains = [_Gain()]
        for reader in _affected(value):
            if not _is_smooth(reader) or value in reader.dynamic_values.values():
                return _Gain(math.inf, f"`{reader.name}`")
            after = max(self._gains[result] for result in reader.outputs)
            if not after.at and _is_layer(reader) and not _is_trained(reader):
                return _Gain(math.inf, f"`{reader.name}`")  # It may take differences.
            gains.append(_through(reader, list(_steps(reader)), after, value))
        return max(gains)

    def _is_approximate(self, value: Value) -> bool:
        node = value.producer
        if node is None or not _is_ours(node) or not all(s.op in _SMOOTH for s in node.epilogue):
            return False
        if node.op in _APPROXIMATE:
            return True
        sources = _sources(value)
        inherits = bool(sources) and all(self._approximate[source] for source in sources)
        return inherits or _is_trained(node)


def _solve(
    facts: dict[Value, Fact],
    value: Value,
    needs: Callable[[Value], Iterable[Value]],
    work_out: Callable[[Value], Fact],
) -> Fact:
    """Work out the fact for `value` after those that it `needs`, with no recursion."""
    pending = [(value, False)]
    while pending:
        current, ready = pending.pop()
        if ready:
            facts[current] = work_out(current)
        elif current not in facts:
            pending += [(current, True), *((other, False) for other in needs(current))]
    return facts[value]


def _is_ours(node: Node) -> bool:
    return (op := op_of(node)) is not None and is_builtin(op)


def _is_smooth(node: Node) -> bool:
    if not _is_ours(node) or not (node.op in _SMOOTH or OPS[node.op].moves):
        return False
    if node.op == "cast" and node.output.dtype == "float16":
        return False
    return all(result.dtype.kind == "f" for result in node.outputs)


def _narrows(node: Node) -> bool:
    """Whether it rounds only to save time or memory, so that either neighbour would do."""
    if node.op == "cast" and node.output.dtype == "float16":
        return {reader.op for reader in node.output.readers} == {EXTEND}
    return node.op in ("round_rows", "pack_rows")


def _affected(value: Value) -> Iterator[Node]:
    """The readers to which the value's last digit could make more than a chance difference."""
    for reader in value.readers:
        absorbs = _adds_trained_bias(reader) and reader.inputs.count(value) == 1
        if not (
            reader.op == "shape" or _narrows(reader) or (absorbs and reader.inputs[0] is value)
        ):
            yield reader


def _followers(value: Value) -> list[Value]:
    return [
        result for reader in _affected(value) if _is_smooth(reader) for result in reader.outputs
    ]


def _sources(value: Value) -> list[Value]:
    node = value.producer
    if ranged := node and _ranged_by(node):
        return [ranged]
    if node is None or not _is_smooth(node):
        return []
    return [source for source in node.inputs if source.weight is None and source.dtype.kind == "f"]


def _ranged_by(node: Node) -> Value | None:
    """The tensor whose range gives a scale that this op finds, or that its integer input has."""
    chooser = node.inputs[2].producer if node.op in ("integer_conv2d", "integer_matmul") else node
    return chooser.inputs[0] if chooser and chooser.op == "choose_quantization" else None


def _is_layer(node: Node) -> bool:
    return node.op in _LAYERS and node.inputs[1].weight is not None and _is_ours(node)


def _is_trained(node: Node) -> bool:
    if not _is_layer(node) or (weight := node.inputs[1].weight) is None:
        return False
    if not node.op.endswith("matmul"):
        return has_trained_filters(weight, int(node.op.endswith("transpose")))
    flipped = attrs_of(node).get("transpose_y")
    return len(weight.shape) > 1 and has_trained_filters(weight, -2 if flipped else -1)


def _adds_trained_bias(node: Node) -> bool:
    """Its own bias, or that of the add or batch norm which alone reads its result."""
    if not _is_layer(node):
        return False
    biases: list[Value | None] = [*node.operands[2:]]
    if node.epilogue:
        step, operand = next(node.fused_steps())
        biases += [operand] if step.op == "add" else []
    elif len(node.output.readers) == 1:
        (reader,) = node.output.readers
        biases += {"add": reader.operands, "batch_norm": reader.operands[2:4]}.get(reader.op, ())
    return any(bias and bias.weight and numbers_of(bias.weight).is_trained_bias for bias in biases)


def _steps(node: Node) -> Iterator[_Step]:
    yield _Step(node.op, node.attrs, node.operands)
    for step, operand in node.fused_steps():
        operands = (None, operand) if step.binary else (None,)
        yield _Step(step.op, step.attrs, operands[:: -1 if step.swapped else 1])


def _through(node: Node, steps: list[_Step], after: _Gain, value: Value | None = None) -> _Gain:
    """The gain of `value`, or of what the first of `steps` is handed."""
    if after.at:
        return after
    factor = after.factor
    for step in reversed(steps):
        slope, offset = _slope_and_offset(step, value)
        # A large offset may cancel, which leaves little but the operand's last digits.
        if not max(slope, offset) * factor < LARGE_GAIN:
            return _Gain(math.inf, f"`{node.name}`")
        factor = max(1.0, factor * slope)
    return _Gain(factor)


def _slope_and_offset(step: _Step, value: Value | None) -> tuple[float, float]:
    """How much the step magnifies its operand, and the largest constant that it adds."""
    if step.op not in _SMOOTH:
        return 1.0 if OPS[step.op].moves else math.inf, 0.0
    last = step.operands[-1]
    if step.op == "scale":
        return abs(step.attrs.get("scale", 1.0)), abs(step.attrs.get("bias", 0.0))
    if step.op == "pow":
        return 1.0 if last and scalar(last) in (1, 2, 3, 4) else math.inf, 0.0
    if step.op not in ("add", "subtract", "multiply", "divide", "batch_norm"):
        return 1.0, 0.0
    constants = [
        numbers_of(operand.weight) for operand in step.operands if operand and operand.weight
    ]
    if step.op == "batch_norm":
        return _of_batch_norm(constants, step.attrs) if len(constants) == 4 else (math.inf, 0.0)
    if step.op == "divide" and (last is None or last is value):
        return math.inf, 0.0
    if not constants:  # A difference of two tensors, or a quotient, may be of any size.
        return 1.0 if step.op in ("add", "multiply") else math.inf, 0.0
    if step.op in ("add", "subtract"):
        return 1.0, constants[0].largest
    if step.op == "multiply":
        return constants[0].largest, 0.0
    return 1 / constants[0].least if constants[0].least else math.inf, 0.0


def _of_batch_norm(statistics: list[Numbers], attrs: Mapping[str, Any]) -> tuple[float, float]:
    scale, _, mean, variance = statistics
    epsilon = attrs.get("epsilon", OPS["batch_norm"].defaults["epsilon"])
    spread = math.sqrt(variance.least + abs(epsilon))
    slope = scale.largest / spread if spread else math.inf
    return slope, slope * mean.largest
