"""Find a pattern in a graph, in program order, and hand each match to a rewrite."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from nbpasses.errors import PassError
from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import OPS, attrs_of, constant, emit, scalar
from nbpasses.rewrite.edits import opaque_use, other_use, replace
from nbpasses.rewrite.pattern import ANYTHING, Operand, OpRole, parse_pattern
from nbpasses.rewrite.record import Record
from nbpasses.tuning.numbers import CONSTANT_TOLERANCE

Bindings = dict[str, Value]


class Match:
    """`match.x` or `match["x"]` is the value in a role; `match.node("x")` is its producer."""

    def __init__(self, graph: Graph, values: Bindings, nodes: Sequence[Node]) -> None:
        self.graph = graph
        self.values = values
        self.nodes = tuple(nodes)
        #: The node of the pattern's last line.
        self.root = self.nodes[0]

    def __getitem__(self, role: str) -> Value:
        if role not in self.values:
            raise PassError(f"the pattern has no role `{role}`, only {', '.join(self._roles)}")
        return self.values[role]

    def __getattr__(self, role: str) -> Value:
        if role.startswith("_"):
            raise AttributeError(role)
        return self[role]

    def __contains__(self, role: str) -> bool:
        return role in self.values

    def node(self, role: str) -> Node:
        producer = self[role].producer
        if producer is None:
            raise PassError(f"no op makes `{role}`: it is an input or a weight")
        return producer

    def attrs(self, role: str) -> dict[str, Any]:
        """The attributes of `node(role)`, defaults included."""
        return attrs_of(self.node(role))

    def emit(self, op: str, *operands: Value, **attrs: Any) -> Value:
        """Add an op just before the root, and give its result."""
        return emit(self.graph, op, operands, attrs, before=self.root).output

    @property
    def _roles(self) -> list[str]:
        return sorted(role for role in self.values if role.isidentifier())

    def __repr__(self) -> str:
        return f"<Match {', '.join(f'{role}={self[role].name}' for role in self._roles)}>"


#: It returns the value that replaces the root's result, a reason to refuse, or None if it has
#: edited the graph itself or only looked.
Handler = Callable[[Match], Value | str | None]


class GraphPatternDetector:
    """A pattern such as `"gate = sigmoid(x); y = multiply(x, gate)"`.

    Each name is a role, filled by a value that fills no other. Calls may nest. `(add | subtract)`
    is either op, `_` any op or operand, a number a constant of one element, `...` any further
    operands, and a keyword an attribute's value. Commutative ops match both ways round.
    `where` gives predicates on values, and `where_op` on the ops that make them.

    A value that the pattern both makes and reads is intermediate, unless it is in `keep`: nothing
    outside the match may need it. Nodes with fused steps or unknown attributes never match.
    """

    def __init__(
        self,
        pattern: str,
        *,
        name: str | None = None,
        where: Mapping[str, Callable[[Value], object]] | None = None,
        where_op: Mapping[str, Callable[[Node], object]] | None = None,
        keep: Iterable[str] = (),
    ) -> None:
        self.pattern = pattern
        roles = parse_pattern(pattern)
        self.name = name or "_".join("|".join(sorted(role.ops)) or "any" for role in roles)
        self._where, self._where_op = dict(where or {}), dict(where_op or {})
        made = {name for role in roles for name in role.results}
        read = {name for role in roles for name in role.operands if isinstance(name, str)}
        kept = {keep} if isinstance(keep, str) else set(keep)
        for unknown in sorted({*self._where, *self._where_op, *kept} - made - read):
            raise PassError(f"the pattern {pattern!r} has no role `{unknown}`")
        self._intermediates = sorted((made & read) - kept - {ANYTHING})
        self._roles = self._search_order(roles)
        self._ops = {op for role in roles for op in role.ops}
        #: Of the last search: roots `tried`, and matches `accepted` and `refused`.
        self.statistics: Counter[str] = Counter()

    def _search_order(self, roles: list[OpRole]) -> list[OpRole]:
        """The root first; then producers of what is bound, which need no search; then readers."""
        order, rest = [roles[-1]], roles[-2::-1]
        while rest:
            bound = {name for role in order for name in (*role.results, *role.operands)}
            bound = {name for name in bound if isinstance(name, str) and name != ANYTHING}
            joined = [role for role in rest if bound.intersection(role.results)]
            joined += [role for role in rest if bound.intersection(role.operands)]
            if not joined:
                raise PassError(f"the ops of the pattern {self.pattern!r} are not all connected")
            order.append(rest.pop(rest.index(joined[0])))
        return order

    def find(self, graph: Graph) -> list[Match]:
        """The matches in program order. None has an intermediate that an earlier one holds."""
        matches: list[Match] = []
        self.apply(graph, matches.append)
        return matches

    def apply(self, graph: Graph, handler: Handler, record: Record | None = None) -> int:
        """Call `handler` on each match, found after the edits of the last. Gives their number."""
        for unknown in sorted(self._ops - OPS.keys()):
            raise PassError(f"the pattern {self.pattern!r} names `{unknown}`, which is not an op")
        record = record or Record()
        ops = self._roles[0].ops
        roots = [node for node in graph.nodes if node.op in ops or not ops]
        claimed: set[Value] = set()
        accepted = refused = 0
        for root in roots:
            why = None
            for values, nodes in self._extend({}, (), [root]) if root in graph else ():
                match = Match(graph, values, nodes)
                why = self._obstacle(match, claimed) or self._hand_over(match, handler, record)
                if why is None:
                    accepted += 1
                    claimed.update(values.values() if root in graph else ())
                    break
            if why is not None:
                refused += 1
                record.refused(root, f"{self.name}: {why}")
        self.statistics = Counter(tried=len(roots), accepted=accepted, refused=refused)
        return accepted

    __call__ = apply

    def _obstacle(self, match: Match, claimed: set[Value]) -> str | None:
        for role in self._intermediates:
            value = match[role]
            if value in claimed:
                return f"`{value.name}` belongs to an earlier match"
            if why := other_use(match.graph, value, *match.nodes):
                return why
        return None

    def _hand_over(self, match: Match, handler: Handler, record: Record) -> str | None:
        noted = len(record.notes)
        outcome = handler(match)
        if isinstance(outcome, str):
            return outcome
        names = ", ".join(f"`{node.name}`" for node in match.nodes[::-1])
        if isinstance(outcome, Value):
            if outcome.readers and (why := opaque_use(match.root.output)):
                return why
            heir = outcome.producer if not outcome.readers else None
            replace(match.graph, match.root, outcome)
            text = f"{self.name}: {names} became `{(heir or outcome).name}`"
            record.did(heir or match.root, text, self.name)
        elif len(record.notes) == noted:
            record.did(match.root, f"{self.name}: matched {names}", self.name)
        return None

    def _extend(
        self, values: Bindings, nodes: tuple[Node, ...], candidates: Iterable[Node]
    ) -> Iterator[tuple[Bindings, tuple[Node, ...]]]:
        """Fill the next op role in every possible way. This recurses over the pattern only."""
        role = self._roles[len(nodes)]
        for node in candidates:
            if node in nodes or not self._fits(role, node):
                continue
            operands = node.operands
            either_way = OPS[node.op].commutative and operands[0] is not operands[1]
            for order in (operands, operands[::-1]) if either_way else (operands,):
                bound = dict(values)
                pairs = [
                    *zip(role.results, node.outputs, strict=False),
                    *zip(role.operands, order, strict=False),
                ]
                if not all(self._bind(bound, wanted, value, node) for wanted, value in pairs):
                    continue
                if len(nodes) + 1 == len(self._roles):
                    yield bound, (*nodes, node)
                else:
                    following = _candidates(self._roles[len(nodes) + 1], bound)
                    yield from self._extend(bound, (*nodes, node), following)

    def _fits(self, role: OpRole, node: Node) -> bool:
        if (
            node.op not in (role.ops or OPS)
            or node.epilogue
            or len(node.outputs) != len(role.results)
        ):
            return False
        spare = len(node.operands) - len(role.operands)
        if spare < -1 if role.operands[-1:] == (...,) else spare:
            return False
        if node.dynamic_attrs and any(
            constant(value) is None for value in node.dynamic_values.values()
        ):
            return False
        if role.attrs:
            attrs = attrs_of(node)
            if not all(_equal(attrs.get(key), wanted) for key, wanted in role.attrs.items()):
                return False
        return all(self._where_op[name](node) for name in role.results if name in self._where_op)

    def _bind(self, bound: Bindings, wanted: Operand, value: Value, node: Node) -> bool:
        if not isinstance(wanted, str):
            return wanted is ... or (_equal(scalar(value), wanted) and _adds_no_axes(value, node))
        if wanted in bound or wanted == ANYTHING:
            return bound.get(wanted, value) is value
        if value in bound.values() or (wanted in self._where and not self._where[wanted](value)):
            return False
        bound[wanted] = value
        return True

    def __repr__(self) -> str:
        counts = "".join(f", {count} {what}" for what, count in self.statistics.items())
        return f"<GraphPatternDetector {self.name}: {len(self._roles)} ops{counts}>"


def _candidates(role: OpRole, bound: Bindings) -> list[Node]:
    for name in role.results:
        if name in bound:
            producer = bound[name].producer
            return [] if producer is None else [producer]
    read = (bound[name] for name in role.operands if isinstance(name, str) and name in bound)
    return list(min(read, key=lambda value: len(value.readers)).readers)


def _equal(given: Any, wanted: Any) -> bool:
    """Numbers match to the digits that files keep of them."""
    if isinstance(given, int | float) and isinstance(wanted, int | float):
        return math.isclose(given, wanted, rel_tol=CONSTANT_TOLERANCE)
    return bool(given == wanted)


def _adds_no_axes(number: Value, node: Node) -> bool:
    ranks = [len(value.shape or ()) for value in node.operands if value is not number]
    return len(number.shape or ()) <= max(ranks, default=0)
