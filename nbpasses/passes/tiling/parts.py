"""Make a part of a value apart from the rest, by following each op's `reach` back to weights."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nbpasses.analysis.phases import base_of
from nbpasses.ir import Array, DerivedWeight, Fused, Graph, Node, Value
from nbpasses.ops import OPS, attrs_of, emit, reach
from nbpasses.ops.views import slice_index

_MOST_OPS, _SLIGHT = 40, 16
# Ops whose attributes do not depend on the length of an axis that they can be cut along.
_SAME_ATTRS = (
    "attention",
    "matmul",
    "transpose",
    "layer_norm",
    "rms_norm",
    "softmax",
    "concat",
    "conv2d",
    "slice",
    "split",
    "gather",
    "take_along_axis",
    "max",
    "mean",
    "sum",
)
Post = list[tuple[Fused, Value | None]]


class Part(NamedTuple):
    value: Value
    axis: int
    start: int
    stop: int

    @property
    def shape(self) -> tuple[int, ...]:
        dims = self.value.dims
        return (*dims[: self.axis], self.stop - self.start, *dims[self.axis + 1 :])

    @property
    def suffix(self) -> str:
        return f"[{self.start}:{self.stop}]"


# For each part, inputs first: what its op reads, with None for an input that is read whole.
Recipe = dict[Part, list[Part | None]]


def trace(goal: Part) -> Recipe:
    """Empty if the part depends on a part of anything that cannot be made apart."""
    recipe: Recipe = {}
    pending = [goal]
    while pending:
        part = pending[-1]
        needs = [] if _is_given(part.value, goal) else needs_of(part)
        if needs is None or len(recipe) + len(pending) > _MOST_OPS:
            return {}
        missing = [need for need in needs if need and need not in recipe]
        pending += reversed(missing)
        if not missing:
            recipe[pending.pop()] = needs
    return recipe


def _is_given(value: Value, goal: Part) -> bool:
    """Weights, and what costs little to keep whole, such as a bias that all layers share."""
    return base_of(value).weight is not None or value.nbytes * _SLIGHT <= goal.value.nbytes


def cut_of(value: Value) -> Part | None:
    """The part that the value is, if a split or a slice takes it along one axis."""
    node = value.producer
    if node is None or node.op not in ("split", "slice") or node.late or not value.is_static:
        return None
    if not (whole := node.inputs[0]).is_static:
        return None
    if node.op == "split":
        axis = attrs_of(node)["axis"] % len(value.dims)
        start = sum(other.dims[axis] for other in node.outputs[: node.outputs.index(value)])
        return Part(whole, axis, start, start + value.dims[axis])
    index = enumerate(slice_index(len(whole.dims), **attrs_of(node)))
    cuts = [(axis, range(whole.dims[axis])[cut]) for axis, cut in index if cut != slice(None)]
    if len(cuts) != 1 or not cuts[0][1]:
        return None
    axis, taken = cuts[0]
    in_a_row = taken == range(taken[0], taken[-1] + 1)
    return Part(whole, axis, taken[0], taken[-1] + 1) if in_a_row else None


def slice_attrs(value: Value, axis: int, cut: slice) -> dict[str, tuple[int]]:
    """Those of the `slice` that takes `cut` along one axis."""
    start, end, step = cut.indices(value.dims[axis])
    end = end if end >= 0 else -value.dims[axis] - 1
    return {"starts": (start,), "ends": (end,), "axes": (axis,), "steps": (step,)}


def _joined_operand(part: Part) -> Value | None:
    """The operand of a concat that is exactly this part."""
    node, start = part.value.producer, 0
    if node is None or node.op != "concat" or node.late or node.post:
        return None
    known = all(operand.is_static for operand in node.inputs)
    if known and attrs_of(node)["axis"] % len(part.value.dims) == part.axis:
        for operand in node.inputs:
            if (start, start := start + operand.dims[part.axis]) == (part.start, part.stop):
                return operand
    return None


def needs_of(part: Part) -> list[Part | None] | None:
    """The part of each input that makes this part; None if its op cannot be cut there."""
    value, axis, start, stop = part
    node = value.producer
    if node is None or node.op not in OPS or node.late:
        return None
    if _joined_operand(part) is not None:
        return [None] * len(node.inputs)
    op, reaches = OPS[node.op], reach(node, axis)
    same_attrs = op.elementwise or node.op in _SAME_ATTRS
    if node.op == "conv2d" and axis < 2:  # Its groups would change, or it is left to slicing.
        return None
    if reaches is None or not (same_attrs or op.reshapes or node.op == "expand") or not value.size:
        return None
    needs: list[Part | None] = []
    for operand, own in zip(node.inputs, reaches, strict=True):
        if own is None:
            needs.append(None)
            continue
        if own.first is not None and not op.reshapes:
            return None
        rows = operand.dims[own.axis]  # Only a reshape changes their number.
        low, high = (divmod(at * rows, value.dims[axis]) for at in (start, stop))
        if low[1] or high[1]:
            return None
        needs.append(Part(operand, own.axis, low[0], high[0]))
    return needs


def replaces_whole(graph: Graph, recipe: Recipe, *readers: Node, goal: Value | None = None) -> bool:
    """Whether the whole values go away once `readers` read parts, so no work is done twice.

    The `goal` is made again from its parts, and so may have any use.
    """
    values = {part.value for part, needs in recipe.items() if needs}
    inside = {*readers, *(value.producer for value in values)}
    return bool(values) and all(
        inside.issuperset(v.readers) and not graph.is_output(v) for v in values - {goal}
    )


def follow(graph: Graph, recipe: Recipe, before: Node) -> Value:
    """Emit the recipe's ops, and give its last part."""
    made: dict[Part, Value] = {}
    for part, needs in recipe.items():
        if not needs:
            made[part] = take_part(graph, part, before)
            continue
        assert part.value.producer is not None
        inputs = part.value.producer.inputs
        own = [made[need] if need else value for need, value in zip(needs, inputs, strict=True)]
        made[part] = make_part(graph, part, own, before)
    return made[part]


def _taken(array: Array, axis: int, start: int, stop: int) -> Array:
    return array[(slice(None),) * axis + (slice(start, stop),)]


def take_part(graph: Graph, part: Part, before: Node) -> Value:
    """A slice of the whole value."""
    value, axis, start, stop = part
    if value.weight is None:
        attrs = slice_attrs(value, axis, slice(start, stop))
        return emit(graph, "slice", [value], attrs, before=before).output
    weight = DerivedWeight(
        value.dtype, part.shape, _taken, value.weight, axis=axis, start=start, stop=stop
    )
    return graph.add_weight(value.name + part.suffix, weight)


def make_part(graph: Graph, part: Part, inputs: list[Value], before: Node) -> Value:
    node = part.value.producer
    assert node is not None
    if (operand := _joined_operand(part)) is not None:
        return operand
    extra = iter(inputs[len(node.operands) :])
    post = [(step, next(extra) if step.binary else None) for step in node.post]
    instead: tuple[str, Mapping[str, Any]]
    if OPS[node.op].reshapes or node.op == "expand":
        instead = "expand" if node.op == "expand" else "reshape", {"shape": part.shape}
        return emit_like(graph, node, part, inputs, post, before, instead)
    if node.op == "split" and (cut := cut_of(part.value)):
        instead = "slice", slice_attrs(cut.value, cut.axis, slice(cut.start, cut.stop))
        return emit_like(graph, node, part, inputs, post, before, instead)
    return emit_like(graph, node, part, inputs[: len(node.operands)], post, before)


def emit_like(
    graph: Graph,
    node: Node,
    part: Part,
    operands: Sequence[Value],
    post: Post,
    before: Node,
    instead: tuple[str, Mapping[str, Any]] | None = None,
) -> Value:
    op, attrs = instead or (node.op, node.attrs)
    name = node.name + part.suffix
    twin = emit(
        graph,
        op,
        operands,
        attrs,
        name=name,
        post=post,
        before=before,
        scope=node.scope,
        source=node.source,
    )
    twin.hints.update(node.hints)
    return twin.output
