"""How one of our nodes becomes a format's ops: what the writers share.

A lowering has the signature of the op's reference, with values for arrays. It writes the format's
ops, or simpler ops of ours by calling its first argument, and returns the results.
"""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, TypeVar

from numpy.typing import DTypeLike

from nbpasses.errors import UnsupportedError
from nbpasses.formats.emitter import Emitter, Untranslatable, require
from nbpasses.ir import Graph, Node, Shape, Value
from nbpasses.ops import OPS, constant, emit
from nbpasses.ops.registry import is_builtin

Function = TypeVar("Function", bound=Callable[..., Any])


class Rule(NamedTuple):
    function: Callable[..., Any]
    #: The attributes that it can take as values.
    dynamic_attrs: frozenset[str]


class Rules(dict[str, Rule]):
    def writes(self, names: str, *, dynamic_attrs: str = "") -> Callable[[Function], Function]:
        """Declare the lowering of our ops `names`."""

        def declare(function: Function) -> Function:
            rule = Rule(function, frozenset(dynamic_attrs.split()))
            self.update(dict.fromkeys(names.split(), rule))
            return function

        return declare


class BaseLowering(Emitter):
    format_name: ClassVar[str]
    rules: ClassVar[Rules]

    def __init__(self) -> None:
        super().__init__(Graph())
        self._nodes: list[Node] = []

    @property
    def node(self) -> Node:
        """The node being lowered: the outermost one, or one that a lowering has asked for."""
        return self._nodes[-1]

    def lower(self, node: Node) -> list[Value]:
        self._nodes.append(node)
        try:
            if node.ends_in_bytes:  # Rules go by the type of the op's own result.
                results: Any = self(node.op, *node.operands, **node.attrs | node.dynamic_values)
            else:
                results = self.without_epilogue(node)
        finally:
            self._nodes.pop()
        for step, operand in node.fused_steps():
            operands = [results, operand][:: -1 if step.swapped else 1]
            results = self(step.op, *operands, **step.attrs)
        return results if isinstance(results, list) else [results]

    def without_epilogue(self, node: Node) -> Any:
        """The op's own result, or a list of them."""
        if node.op not in self.rules or not is_builtin(OPS[node.op]):
            raise Untranslatable(f"no {self.format_name} op is known for it")
        function, accepted = self.rules[node.op]
        op = OPS[node.op]
        attrs = {**op.defaults, **node.attrs}
        for name, value in node.dynamic_values.items():
            known = constant(value)
            require(known is not None or name in accepted, f"its `{name}` is computed")
            attrs[name] = value if known is None else op.attribute_from(name, known)
        return function(self, *node.operands, **attrs)

    def several(self, count: int, op: str, /, *operands: Value | None, **attrs: Any) -> list[Value]:
        given = [value for value in operands if value is not None]
        return self.lower(emit(self.graph, op, given, attrs, results=[op] * count))

    def fresh(self, dtype: DTypeLike, shape: Shape | None) -> Value:
        return self.graph.new_value("tmp", dtype, shape)

    def like(self, value: Value) -> Value:
        twin = self.fresh(value.dtype, value.shape)
        twin.known = value.known if value.weight is None else None
        return twin


def refusal(graph: Graph, form: str, refusals: Mapping[str, str]) -> UnsupportedError:
    """One message for all that cannot be written. `refusals` has a node for each cause."""
    causes = "; ".join(f"{node}: {why}" for why, node in refusals.items())
    if "unknown" in causes:
        causes += " (more can be written once `nbp.with_shapes` has fixed the shapes)"
    return UnsupportedError(f"`{graph.name}` cannot be written as {form}: {causes}")
