"""How one of our nodes becomes Paddle ops.

A lowering has the signature of the op's reference, with values for arrays. It writes Paddle ops
with `put`, or simpler ops of ours by calling its first argument, and returns the results.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from nbpasses.formats.paddle.emitter import Emitter, Untranslatable, require
from nbpasses.ir import Graph, Node, Shape, Value
from nbpasses.ops import OPS, constant, emit

Function = TypeVar("Function", bound=Callable[..., Any])
Operands = Value | Sequence[Value] | None


@dataclass
class Step:
    """A Paddle op on values that may not have names yet."""

    type: str
    inputs: dict[str, list[Value]]
    outputs: dict[str, list[Value]]
    attrs: Mapping[str, Any] = field(default_factory=dict)


LOWERINGS: dict[str, tuple[Callable[..., Any], frozenset[str]]] = {}


def writes(names: str, *, dynamic_attrs: str = "") -> Callable[[Function], Function]:
    """Declare the lowering of our ops `names`. It can take `dynamic_attrs` as values."""

    def declare(function: Function) -> Function:
        LOWERINGS.update(dict.fromkeys(names.split(), (function, frozenset(dynamic_attrs.split()))))
        return function

    return declare


class Lowering(Emitter):
    """Collects in `steps` the Paddle ops for one node."""

    def __init__(self) -> None:
        super().__init__(Graph())
        self.steps: list[Step] = []
        self._nodes: list[Node] = []

    @property
    def node(self) -> Node:
        """The node being lowered: the outermost one, or one that a lowering has asked for."""
        return self._nodes[-1]

    def lower(self, node: Node) -> list[Value]:
        if node.op not in LOWERINGS:
            raise Untranslatable("no Paddle op is known for it")
        function, accepted = LOWERINGS[node.op]
        op = OPS[node.op]
        attrs = {**op.defaults, **node.attrs}
        for name, value in node.dynamic_values.items():
            known = constant(value)
            require(known is not None or name in accepted, f"its `{name}` is computed")
            attrs[name] = value if known is None else op.attribute_from(name, known)
        self._nodes.append(node)
        results = function(self, *node.operands, **attrs)
        self._nodes.pop()
        for step, operand in node.fused_steps():
            operands = [results, operand][:: -1 if step.swapped else 1]
            results = self(step.op, *operands, **step.attrs)
        return results if isinstance(results, list) else [results]

    def several(self, count: int, op: str, /, *operands: Value | None, **attrs: Any) -> list[Value]:
        given = [value for value in operands if value is not None]
        return self.lower(emit(self.graph, op, given, attrs, results=[op] * count))

    def fresh(self, dtype: DTypeLike, shape: Shape | None) -> Value:
        return self.graph.new_value("tmp", dtype, shape)

    def private(self, value: Value) -> Value:
        """A variable of its own for a weight that Paddle's folding passes rewrite in place."""
        return self.derived(value, value.dims, np.asarray) if value.weight else value

    def like(self, value: Value) -> Value:
        twin = self.fresh(value.dtype, value.shape)
        twin.known = value.known if value.weight is None else None
        return twin

    def put(
        self,
        kind: str,
        attrs: Mapping[str, Any] | None = None,
        outputs: str | Mapping[str, Operands] = "Out",
        /,
        **inputs: Operands,
    ) -> Value:
        """Write a Paddle op, and give its first result.

        `outputs` may be just the slots' names: the first then has the type of the node's result.
        """
        if isinstance(outputs, str):
            first, *unused = outputs.split()
            result = self.like(self.node.output)
            outputs = {first: result} | {slot: self.fresh(result.dtype, None) for slot in unused}
        step = Step(kind, _listed(inputs), _listed(outputs), attrs or {})
        self.steps.append(step)
        return next(iter(step.outputs.values()))[0]


def _listed(slots: Mapping[str, Operands]) -> dict[str, list[Value]]:
    return {
        slot: [given] if isinstance(given, Value) else list(given)
        for slot, given in slots.items()
        if given is not None
    }
