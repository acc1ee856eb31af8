"""Attention by groups of heads: `concat(a, b) @ W = a @ W[:k] + b @ W[k:]`.

The cut is made in the output projection, and followed back through each op's `reach` until it ends
in weights. Each group then makes its own queries, keys and values, and adds its share to the sum.
"""

from dataclasses import dataclass
from typing import NamedTuple

from nbpasses.ir import Array, DerivedWeight, Fused, Graph, Node, Value
from nbpasses.ops import OPS, attrs_of, emit, is_view, reach
from nbpasses.rewrite import Pass, Record, register_pass, replace

# A group's matrices keep a multiple of this many columns, which fills the kernels' tiles.
_COLUMNS = 64
_MOST_OPS = 40


class _Part(NamedTuple):
    value: Value
    axis: int
    start: int
    stop: int


# For each part, inputs first: what its op reads, with None for an input that is read whole.
_Recipe = dict[_Part, list[_Part | None]]


@register_pass
@dataclass(frozen=True)
class SliceHeadsPass(Pass):
    """Run attention and its projections for a group of heads at a time, in up to `groups` groups.

    Attention that makes under `least_bytes` for each item of the batch is left whole.
    """

    groups: int = 4
    least_bytes: int = 64 * 1024

    def run(self, graph: Graph, record: Record) -> None:
        nodes = graph.nodes
        inner = (v for node in nodes for v in node.outputs if not graph.is_output(v))
        largest = max((value.nbytes for value in inner), default=0)
        for node in nodes:
            if node.op != "attention" or (projection := _projection_of(node)) is None:
                continue
            size = node.output.nbytes
            if size < self.least_bytes * node.output.dims[0] or 8 * size < largest:
                record.refused(node, "it is too small to set the peak")
            elif recipes := self._recipes(graph, projection):
                _rewrite(graph, projection, recipes)
                record.did(node, f"runs in {len(recipes)} groups of heads")
            else:
                record.refused(node, "its heads cannot be followed back to columns of weights")

    def _recipes(self, graph: Graph, projection: Node) -> list[_Recipe]:
        x = projection.inputs[0]
        width, axis = x.dims[-1], len(x.dims) - 1
        for count in range(self.groups, 1, -1):
            if width % (count * _COLUMNS):
                continue
            size = width // count
            recipes = [_trace(_Part(x, axis, i * size, (i + 1) * size)) for i in range(count)]
            values = {part.value for part in recipes[0] if part.value.weight is None}
            readers = {projection, *(value.producer for value in values)}
            if all(recipes) and all(
                readers.issuperset(v.readers) and not graph.is_output(v) for v in values
            ):
                return recipes
        return []


def _projection_of(attention: Node) -> Node | None:
    node = attention
    while len(node.output.readers) == 1 and all(v.is_static for v in node.inputs + node.outputs):
        value, node = node.output, next(iter(node.output.readers))
        if node.op == "matmul" and not any(attrs_of(node).values()):
            weight = node.inputs[1]
            plain = node.inputs.count(value) == 1 and weight.weight and len(weight.dims) == 2
            return node if plain else None
        if not is_view(node):
            break
    return None


def _trace(goal: _Part) -> _Recipe:
    """Empty if the part depends on a part of anything that cannot be made apart."""
    recipe: _Recipe = {}
    pending = [goal]
    while pending:
        part = pending[-1]
        needs = [] if part.value.weight else _needs(part)
        if needs is None or len(recipe) + len(pending) > _MOST_OPS:
            return {}
        missing = [need for need in needs if need and need not in recipe]
        pending += reversed(missing)
        if not missing:
            recipe[pending.pop()] = needs
    return recipe


def _needs(part: _Part) -> list[_Part | None] | None:
    value, axis, start, stop = part
    node = value.producer
    if node is None or node.op not in OPS or node.late:
        return None
    if node.op == "split" and attrs_of(node)["axis"] % len(value.dims) == axis:
        shift = sum(other.dims[axis] for other in node.outputs[: node.outputs.index(value)])
        return [_Part(node.inputs[0], axis, start + shift, stop + shift)]
    op, reaches = OPS[node.op], reach(node, axis)
    same_attrs = op.elementwise or node.op in ("attention", "matmul", "transpose")
    if reaches is None or not (same_attrs or op.reshapes):
        return None
    needs: list[_Part | None] = []
    for operand, own in zip(node.inputs, reaches, strict=True):
        if own is None:
            needs.append(None)
            continue
        rows = operand.dims[own.axis]  # Only a reshape changes their number.
        if start * rows % value.dims[axis] or stop * rows % value.dims[axis]:
            return None
        needs.append(
            _Part(operand, own.axis, *(at * rows // value.dims[axis] for at in (start, stop)))
        )
    return needs


def _taken(array: Array, axis: int, start: int, stop: int) -> Array:
    return array[(slice(None),) * axis + (slice(start, stop),)]


def _make(graph: Graph, part: _Part, inputs: list[Value], before: Node) -> Value:
    value, axis, start, stop = part
    shape = (*value.dims[:axis], stop - start, *value.dims[axis + 1 :])
    suffix = f"[{start}:{stop}]"
    if value.weight is not None:
        weight = DerivedWeight(
            value.dtype, shape, _taken, value.weight, axis=axis, start=start, stop=stop
        )
        return graph.add_weight(value.name + suffix, weight)
    node = value.producer
    assert node is not None
    if node.op == "split":
        return inputs[0]
    op, attrs = ("reshape", {"shape": shape}) if OPS[node.op].reshapes else (node.op, node.attrs)
    extra = iter(inputs[len(node.operands) :])
    post = [(step, next(extra) if step.binary else None) for step in node.post]
    return _emit_like(graph, node, suffix, op, inputs[: len(node.operands)], attrs, post, before)


def _emit_like(
    graph: Graph,
    node: Node,
    suffix: str,
    op: str,
    operands: list[Value],
    attrs: dict[str, object],
    post: list[tuple[Fused, Value | None]],
    before: Node,
) -> Value:
    place = {"name": node.name + suffix, "scope": node.scope, "source": node.source}
    twin = emit(graph, op, operands, attrs, post=post, before=before, **place)  # type: ignore[arg-type]
    twin.hints.update(node.hints)
    return twin.output


def _rewrite(graph: Graph, projection: Node, recipes: list[_Recipe]) -> None:
    # The bias and the residual start the sum, so that it can grow in the residual's place.
    steps = list(projection.fused_steps())
    leading = next((i for i, (step, _) in enumerate(steps) if step.op != "add"), len(steps))
    post = steps[:leading]
    for recipe in recipes:
        made: dict[_Part, Value] = {}
        for part, needs in recipe.items():
            inputs = part.value.producer.inputs if part.value.producer else ()
            own = [made[need] if need else value for need, value in zip(needs, inputs, strict=True)]
            made[part] = _make(graph, part, own, projection)
        rows = _make(graph, _Part(projection.inputs[1], 0, part.start, part.stop), [], projection)
        post += steps[leading:] if recipe is recipes[-1] else []
        suffix = f"[{part.start}:{part.stop}]"
        total = _emit_like(
            graph, projection, suffix, "matmul", [made[part], rows], {}, post, projection
        )
        post = [(Fused("add", binary=True), total)]
    replace(graph, projection, total)
