"""For each kernel, how it is given its op's operands and results."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from nbpasses.errors import PlanError
from nbpasses.ir import ArrayWeight, Node, Value
from nbpasses.kernels.lowering.lone import parameter_tensors
from nbpasses.kernels.lowering.pointwise import PAIRWISE, batch_norm_links
from nbpasses.ops import OPS, attrs_of
from nbpasses.ops.linalg import matrix_transpose
from nbpasses.ops.reduction import reduced_axes
from nbpasses.ops.registry import is_builtin
from nbpasses.plan.checker.access import Access
from nbpasses.plan.checker.layouts import same_elements
from nbpasses.plan.checker.places import Places, Regrouped
from nbpasses.plan.constants import constant_tensor
from nbpasses.plan.steps import Kernel, Step
from nbpasses.plan.tensors import Tensor, innermost

POOLS = ("pool2d", "adaptive_pool2d")
#: These may run as a filter for each axis, and then a chain for their fused ops.
FILTERED = (*POOLS, "pool_nd", "interpolate", "resample", "pad")


def check_operands(places: Places, steps: Sequence[Step]) -> None:
    """`steps` are all that compute one node."""
    node, kernel, last = steps[0].node, steps[0].kernel, Access(places, steps[-1])
    if kernel is Kernel.REFERENCE and len(steps) == 1:
        last.reads(*(places[value] for value in node.inputs))
        _write_results(last)
        last.check_nothing_left()
        return
    if node.op not in OPS or not is_builtin(OPS[node.op]):
        raise PlanError(f"`{node.name}` has a kernel, but its op is not the built-in one")
    if node.op in FILTERED and kernel in (Kernel.FILTER, Kernel.ELEMENTWISE):
        _filters(places, steps, last)
    elif node.op == "roi_align" and len(steps) == 2:
        _boxes(Access(places, steps[0]), last)
    elif len(steps) == 1:
        _KERNELS.get(kernel, _plain)(last)
    else:
        raise PlanError(f"`{node.name}` is computed twice")
    last.finish()


def _write_results(access: Access) -> None:
    for value in access.node.outputs:
        access.writes(value)


def _plain(access: Access) -> None:
    access.reads(*access.operands)
    _write_results(access)


def _regions(access: Access) -> None:
    _plain(access)
    if access.node.op == "while":  # Its body writes beside the state that it reads.
        for value in access.node.regions[0].outputs.values():
            access.intermediate(value.dims, value.dtype)


def _convolution(access: Access) -> None:
    x, weight, *biases = access.operands
    access.reads(x, weight)
    _write_results(access)
    for bias in biases:
        access.applies("add", bias.view((bias.size, 1, 1), (*bias.strides, 0, 0)))


def _integer_product(access: Access) -> None:
    x, weight, zero, *others = access.operands
    access.reads(x, weight, zero.view((), ()).broadcast(access.node.output.dims), *others)
    _write_results(access)


def _conversion(access: Access) -> None:
    access.reads(*(own.broadcast(access.node.output.dims) for own in access.operands))
    _write_results(access)


def _matmul(access: Access) -> None:
    def turned(tensor: Tensor, turns: bool = True) -> Tensor:
        return tensor.transposed(matrix_transpose(len(tensor.shape))) if turns else tensor

    attrs, (x, y), written = attrs_of(access.node), access.operands, access.step.output
    x, y = turned(x, attrs["transpose_x"]), turned(y, attrs["transpose_y"])
    result = access.places.claimed(access.node.output)
    if written.shape != result.shape or not same_elements(written, result):
        if access.node.post:
            raise access.refusal("does not write its result the way that its fused ops read it")
        x, y, result = turned(y), turned(x), turned(result)
    access.writes(access.node.output, result)
    is_one_matrix = access.step.attrs["packed"] and math.prod(y.shape[:-2]) == 1
    access.reads(
        x.broadcast((*result.shape[:-1], x.shape[-1])),
        y if is_one_matrix else y.broadcast((*result.shape[:-2], *y.shape[-2:])),
    )


def _attention(access: Access) -> None:
    operands, dims = access.operands, access.node.output.dims
    scores = (*dims[:3], operands[1].shape[2])
    access.reads(*(own.broadcast((*dims[:2], *own.shape[2:])) for own in operands[:3]))
    access.reads(*(mask.broadcast(scores) for mask in operands[3:4]), *operands[4:])
    _write_results(access)


def _recurrent(access: Access) -> None:
    node, (x, weight, *others) = access.node, access.operands
    starts = [own.broadcast(node.output.dims[1:]) for own in others[1 - len(node.outputs) :]]
    access.reads(x, *starts, weight, *others[: node.op == "gru"])
    _write_results(access)


def _scatter(access: Access) -> None:
    if access.node.op != "scatter_nd":
        _plain(access)
        return
    table, *listed = access.operands
    axes = len(listed[0].shape) - 1  # These count as one.
    shapes = [(math.prod(own.shape[:axes]), *own.shape[axes:]) for own in listed]
    access.reads(table, *map(Regrouped, listed, shapes))
    _write_results(access)


def _boxes(lookup: Access, access: Access) -> None:
    """The number of each box's image is first looked up, which refuses one out of range."""
    x, boxes, images = access.operands
    lookup.reads(constant_tensor(x.name, ArrayWeight(np.arange(x.shape[0]))), images)
    access.reads(x, boxes, lookup.intermediate(images.shape, np.int64))
    lookup.check_nothing_left()
    _write_results(access)


def _filters(places: Places, steps: Sequence[Step], last: Access) -> None:
    """`windows.py` shows that the steps take the right taps along the right axes."""
    node = last.node
    x, dims = places[node.inputs[0]], node.output.dims
    for step in steps[:-1]:
        if step.kernel is not Kernel.FILTER:
            raise PlanError(f"`{node.name}` is computed twice")
        access, axis = Access(places, step), step.attrs["axis"]
        access.reads(x)
        x = access.intermediate((*x.shape[:axis], dims[axis], *x.shape[axis + 1 :]), x.dtype)
        access.check_nothing_left()
    last.reads(x)
    last.writes(_stored(last) if last.step.kernel is Kernel.ELEMENTWISE else node.output)


def _stored(access: Access) -> Value:
    """A chain's result, or the cast of it that the chain stores instead."""
    value = access.node.output
    while not access.places.has_claim(value) and value.dtype == np.float32:
        readers = list(value.readers)
        if [(reader.op, reader.post) for reader in readers] != [("cast", ())]:
            break
        access.places.skip(value)
        value = readers[0].output
    return value


def _elementwise(access: Access) -> None:
    node, step, (x, *others) = access.node, access.step, access.operands
    access.writes(node.output if step.attrs["lone"] else _stored(access))
    links: list[tuple[str, Tensor | None]]
    swapped = False
    if step.attrs["lone"]:
        links = [("operand", own) for own in (*others, *(parameter_tensors(node) or ()))]
    elif node.op == "batch_norm":
        links = batch_norm_links(node, others)
    elif node.op == "where":
        links = list(zip(("hold", "where"), others, strict=True))
    elif node.op in PAIRWISE:
        x, *others = _reduced_parts(access, x)
        links = [(PAIRWISE[node.op], own) for own in others]
        if node.op == "mean":
            count = ArrayWeight(np.array(1 + len(others), np.float32))
            links.append(("divide", constant_tensor("count", count)))
    else:
        if swapped := bool(others and step.chain and step.chain[0].swapped):
            x, others = others[0], [x]
        links = [(node.op, others[0] if others else None)]
    access.reads(x.broadcast(node.output.dims))
    for op, operand in links:
        access.applies(op, operand, swapped)


def _reduced_parts(access: Access, x: Tensor) -> list[Tensor]:
    axes = _own_axes(access.node)
    cuts = (x.sliced(axes[0], slice(index, index + 1)) for index in range(x.shape[axes[0]]))
    if len(axes) != 1:
        raise access.refusal("combines the parts of one axis, but its op reduces others too")
    return [part for cut in cuts if (part := cut.reshaped(access.node.output.dims))]


def _own_axes(node: Node) -> list[int]:
    """The axes of the first operand that the op reduces, normalises or searches along."""
    attrs, rank = attrs_of(node), len(node.inputs[0].dims)
    if node.op in POOLS:
        return [2, 3]
    if "axes" in attrs:
        return sorted(reduced_axes(attrs["axes"], rank))
    start = attrs["axis"] % rank
    return list(range(start, rank)) if node.op in ("layer_norm", "rms_norm") else [start]


def _with_kept_axes(access: Access, axes: Sequence[int]) -> Tensor:
    """The place of the result, in the rank of the operand."""
    result, shape = access.places.claimed(access.node.output), access.node.inputs[0].dims
    if result.shape == shape:
        return result
    kept = [1 if axis in axes else size for axis, size in enumerate(shape)]
    if math.prod(kept) != result.size or (view := result.reshaped(kept)) is None:
        raise access.refusal("reduces other axes than its op does")
    return view


def _rowwise(access: Access) -> None:
    if access.node.op in (*PAIRWISE, *POOLS):
        _reduction(access)
        return
    axes, (x, *parameters) = _own_axes(access.node), access.operands
    order, kept = innermost(range(len(x.shape)), axes), len(x.shape) - len(axes)

    def lines(tensor: Tensor) -> Regrouped:
        moved = tensor.transposed(order)
        return Regrouped(moved, (*moved.shape[:kept], math.prod(moved.shape[kept:])))

    access.reads(lines(x), *(lines(own.broadcast(x.shape)) for own in parameters))
    access.writes(access.node.output, lines(_with_kept_axes(access, axes)))


def _reduction(access: Access) -> None:
    """The kept axes may come in any order that both sides share, and the reduced ones in any."""
    step, axes, (x,) = access.step, _own_axes(access.node), access.operands
    result, seen = _with_kept_axes(access, axes), step.inputs[0]
    if len(seen.shape) != 3 + step.accumulates:
        raise access.refusal("reduces other axes than its op does")
    shape = (seen.shape[0], 1, 1, seen.shape[3]) if step.accumulates else (*seen.shape[:2], 1)
    single = [axis for axis, size in enumerate(result.shape) if size == 1]
    orders = itertools.permutations(axis for axis in result.order if axis not in single)
    fitting = (own for own in orders if same_elements(step.output, result.transposed(own)))
    kept = next(fitting, [axis for axis in result.order if axis not in single])
    access.writes(access.node.output, Regrouped(result.transposed(kept), shape))
    if step.accumulates and step.outputs[1:]:  # A long sum keeps a wider total.
        access.intermediate(shape, np.float64)
    seen = seen.transposed((0, 3, 1, 2)) if step.accumulates else seen
    orders = itertools.permutations(
        axis for axis in x.order if axis in single and x.shape[axis] > 1
    )
    views = (x.transposed((*kept, *own)) for own in orders)
    found = next((own for own in views if access.places.writers(seen, own) is not None), None)
    access.reads_as(seen if found else None, found or x)


def _top_k(access: Access) -> None:
    (x,) = access.operands
    order = innermost(range(len(x.shape)), _own_axes(access.node))
    access.reads(x.transposed(order))
    for value in access.node.outputs:
        access.writes(value, access.places.claimed(value).transposed(order))


_KERNELS: dict[Kernel, Callable[[Access], None]] = {
    **dict.fromkeys(
        (Kernel.CONV, Kernel.WINOGRAD, Kernel.DEPTHWISE, Kernel.CONV_TRANSPOSE), _convolution
    ),
    Kernel.INTEGER_CONV: _integer_product,
    Kernel.INTEGER_MATMUL: _integer_product,
    Kernel.QUANTIZE: _conversion,
    Kernel.ELEMENTWISE: _elementwise,
    Kernel.MATMUL: _matmul,
    Kernel.ATTENTION: _attention,
    Kernel.RECURRENT: _recurrent,
    Kernel.SCATTER: _scatter,
    Kernel.ROWWISE: _rowwise,
    Kernel.ACCUMULATE: _reduction,
    Kernel.TOP_K: _top_k,
    Kernel.REGIONS: _regions,
}
