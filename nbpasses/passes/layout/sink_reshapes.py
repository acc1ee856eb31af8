"""Move the reshapes that exporters wrap around an op out of the way of fusion.

reshape(reshape(x) @ w + b)       =  reshape(x) @ w + b, where the outer reshape only splits rows
reshape(batch_norm(reshape(x)))   =  x * factor + shift, where the channels are the last axis
f(squeeze(x), y)                  =  squeeze(f(x, unsqueeze(y))), after a 1-D convolution or pool
reshapes and transposes in a row  =  one transpose, where the axes come out whole
"""

from dataclasses import dataclass

from nbpasses.ir import Graph, Node, Value
from nbpasses.ir.narrow import reshaped
from nbpasses.ops import OPS, emit, is_elementwise, op_of
from nbpasses.ops.linalg import is_constant_matrix
from nbpasses.passes.fold.affine import affine_of
from nbpasses.passes.layout.token_images import keep_tokens_as_images
from nbpasses.passes.recognize.polynomials import plain_producer
from nbpasses.rewrite import (
    GraphPatternDetector,
    Match,
    Pass,
    Record,
    opaque_use,
    precision_of,
    register_pass,
    replace,
)
from nbpasses.tuning.passes import MAX_CHAIN_OPS


def _reshapes(node: Node) -> bool:
    op = op_of(node)
    known = (
        op is not None and node.inputs[:1] and node.inputs[0].is_static and node.output.is_static
    )
    return bool(known and op and op.reshapes and not node.epilogue)


_PRODUCT = "rows = _(x); product = matmul(rows, w, transpose_x=False)\n"
_ROWS = [
    GraphPatternDetector(
        _PRODUCT + ending,
        name="merged_rows",
        where={"w": is_constant_matrix, **where},
        where_op={"rows": _reshapes, "y": _reshapes},
        keep=["rows"],
    )
    for ending, where in (
        ("y = _(add(product, bias))", {"bias": lambda b: b.is_static and len(b.dims) == 1}),
        ("y = _(product)", {}),
    )
]
_TOKEN_NORM = GraphPatternDetector(
    "rows = _(x); normed = batch_norm(rows, ...); y = _(normed)",
    name="merged_rows",
    where_op={"rows": _reshapes, "y": _reshapes, "normed": affine_of},
)


@register_pass
@dataclass(frozen=True)
class SinkReshapesPass(Pass):
    """Remove or delay the reshapes that stand between an op and what could be fused into it."""

    before_shapes = True

    def run(self, graph: Graph, record: Record) -> None:
        for detector in _ROWS:
            detector.apply(graph, _unmerge_rows, record)
        keep_tokens_as_images(graph, record)
        _TOKEN_NORM.apply(graph, lambda match: _normalise_tokens(match, record), record)
        for node in graph.nodes:
            if node not in graph or node.epilogue or len(node.outputs) != 1 or node.op not in OPS:
                continue
            if node.op == "transpose" or _reshapes(node):
                _collapse_chain(graph, node, record)
            if node in graph and not node.dynamic_attrs and not opaque_use(node.output):
                _sink_squeeze(graph, node, record)


def _unmerge_rows(match: Match) -> Value | str:
    y = match.y.dims
    if y[-1:] != match.product.dims[-1:]:
        return f"`{match.y.name}` does not keep the columns of `{match.product.name}`"
    if "bias" in match and match.bias.dims != y[-1:]:
        return f"`{match.bias.name}` is not one number for each column"
    x, shape = match.x, (*y[:-1], match.rows.dims[-1])
    x = x if x.dims == shape else match.emit("reshape", x, shape=shape, allow_zero=0 in shape)
    product = match.emit("matmul", x, match.w, **match.attrs("product"))
    return match.emit("add", product, match.bias) if "bias" in match else product


def _normalise_tokens(match: Match, record: Record) -> Value | str:
    step, dims = affine_of(match.node("normed")), match.x.dims
    if match.rows.dims[1:] != dims[-1:] or match.y.dims[-1:] != dims[-1:]:
        return f"the channels of `{match.rows.name}` are not the last axis of `{match.x.name}`"
    if precision_of(match.graph, record).cancels_mean(match.node("normed")):
        return "a factor and a shift would cancel its mean"
    assert step and step.factor and step.shift
    factor = match.graph.add_weight(f"{match.normed.name}.factor", step.factor)
    shift = match.graph.add_weight(f"{match.normed.name}.shift", step.shift)
    y = match.emit("add", match.emit("multiply", match.x, factor), shift)
    return y if match.y.dims == dims else match.emit("reshape", y, shape=match.y.dims)


def _squeezed_axis(value: Value) -> int | None:
    """If `value` is an image without its height or width of 1: that axis, counted from the end."""
    node = plain_producer(value, "squeeze")
    if node is None or len(node.inputs[0].shape or ()) != 4 or len(value.shape or ()) != 3:
        return None
    axis = (node.attrs.get("axes") or (0,))[0] % 4 - 4
    return axis if axis >= -2 and (node.inputs[0].shape or ())[axis] == 1 else None


def _image(graph: Graph, value: Value, axis: int, before: Node) -> Value:
    if value.producer is not None and _squeezed_axis(value) == axis:
        return value.producer.inputs[0]
    if len(value.shape or ()) < -axis:
        return value
    if value.weight is None:
        return emit(graph, "unsqueeze", [value], {"axes": (axis,)}, before=before).output
    shape = OPS["unsqueeze"].shape(value, axes=(axis,))
    return graph.add_weight(value.name, reshaped(value.weight, shape))


def _sink_squeeze(graph: Graph, node: Node, record: Record) -> None:
    axis = next(filter(None, map(_squeezed_axis, node.inputs)), None)
    if axis is None or node.output.shape is None:
        return
    first_fits = _squeezed_axis(node.inputs[0]) == axis
    if node.op == "unsqueeze" and [added % 4 - 4 for added in node.attrs["axes"]] == [axis]:
        if not graph.is_output(node.output):
            replace(graph, node, _image(graph, node.inputs[0], axis, node))
            record.did(node, "removed: it undoes a squeeze", "squeeze_pair")
        return
    if node.op == "batch_norm" and first_fits:
        operands = [_image(graph, node.inputs[0], axis, node), *node.inputs[1:]]
    elif is_elementwise(node) and len(node.output.shape) == 3:
        operands = [_image(graph, value, axis, node) for value in node.inputs]
    else:
        return
    heir = emit(graph, node.op, operands, node.attrs, before=node)
    replace(
        graph, node, emit(graph, "squeeze", [heir.output], {"axes": (axis,)}, before=node).output
    )
    record.did(heir, f"does the work of `{node.name}` before the squeeze", "sunk_squeeze")


def _collapse_chain(graph: Graph, last: Node, record: Record) -> None:
    chain = [last]
    while len(chain) < MAX_CHAIN_OPS and (node := chain[0].inputs[0].producer) is not None:
        if not (plain_producer(node.output, "transpose") or _reshapes(node)):
            break
        chain.insert(0, node)
    if last.dynamic_attrs or not last.output.is_static or opaque_use(last.output):
        return
    for start in range(len(chain) - 2):
        source = chain[start].inputs[0]
        if any(map(_reshapes, chain[start:])) and (perm := _permutation(chain[start:])):
            heir = emit(graph, "transpose", [source], {"perm": perm}, before=last)
            replace(graph, last, heir.output)
            record.did(heir, f"does the work of {len(chain) - start} ops", "view_chain")
            return


def _permutation(chain: list[Node]) -> list[int] | None:
    """The one transpose that equals the chain, found by following each axis of its operand."""
    source, result = chain[0].inputs[0], chain[-1].output
    if not source.is_static or len(source.dims) != len(result.dims) or 0 in source.dims:
        return None
    sizes = source.dims
    groups = [[axis] if size > 1 else [] for axis, size in enumerate(sizes)]
    for node in chain:
        if node.op == "transpose":
            groups = [groups[axis] for axis in node.attrs["perm"]]
            continue
        pending, groups = [axis for group in groups for axis in group], []
        for size in node.output.dims:
            groups.append([])
            while size > 1:
                if size % sizes[pending[0]]:
                    return None
                size //= sizes[pending[0]]
                groups[-1].append(pending.pop(0))
    if any(len(group) > 1 for group in groups):
        return None
    units = (axis for axis, size in enumerate(sizes) if size == 1)
    return [group[0] if group else next(units) for group in groups]
