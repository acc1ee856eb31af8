"""Show that nested plans fit their steps, and that the slices of a batch make up the whole."""

from collections.abc import Mapping, Sequence

from nbpasses.errors import PlanError
from nbpasses.ir import Node, Value
from nbpasses.ir.sizes import largest
from nbpasses.ops import OPS, attrs_of, reach
from nbpasses.ops.batch import batch_items, repeats
from nbpasses.ops.control import FOR_EACH
from nbpasses.plan.plan import Plan
from nbpasses.plan.steps import IN_PYTHON, Kernel, Step
from nbpasses.plan.tensors import Tensor

# These spell out the result's shape, and so differ in a slice.
_SHAPING = ("shape", "size")


def check_regions(plan: Plan) -> None:
    nodes = {node.name: node for node in plan.graph.nodes}
    for step in plan.steps:
        if step.kernel is Kernel.REGIONS:
            _check_arenas(plan, step)
            _check_ends(step)
            if step.node.op == FOR_EACH and step.node not in plan.graph:
                _check_slices(nodes, step.node)
        elif step.workers != 1:
            raise PlanError(f"`{step.node.name}` has no slices to run in parallel")


def _check_arenas(plan: Plan, step: Step) -> None:
    name, children = step.node.name, plan.nested.get(step, ())
    if [child.graph for child in children] != list(step.node.regions):
        raise PlanError(f"the nested plans of `{name}` are not those of its regions")
    room = plan.placements[step.scratch].size if step.scratch else -1
    tops = (place.offset + place.size for child in children for place in child.placements.values())
    if largest(tops) * step.workers > room or step.workers < 1 or room % step.workers:
        raise PlanError(f"the regions of `{name}` overrun their arena")
    # Kernels take a share of their scratch by the number of their thread.
    if any(child.threads != (plan.threads if step.workers == 1 else 1) for child in children):
        raise PlanError(f"the regions of `{name}` are planned for another number of threads")
    if step.workers > 1:
        in_python = any(nested.kernel in IN_PYTHON for nested in children[0].steps)
        if step.node.op != FOR_EACH or len(children) > 1 or in_python:
            raise PlanError(f"the regions of `{name}` cannot run in parallel")


def _check_ends(step: Step) -> None:
    """A region takes the step's tensors as its own inputs and outputs, with no copy."""
    node, inputs, outputs = step.node, step.inputs, step.outputs
    if not all(tensor.is_dense() for tensor in inputs + outputs):
        raise PlanError(f"the regions of `{node.name}` need their operands in row-major order")
    if node.op == "while":
        carried = len(node.outputs)
        inputs, outputs = [inputs[0], *outputs[:carried], *inputs[1 + carried :]], outputs[carried:]
        if len({tensor.buffer for tensor in outputs}) < len(outputs):
            raise PlanError(f"the body of `{node.name}` writes two results to one place")
    for number, region in enumerate(node.regions):
        ends = [(value.shape, value.dtype) for value in (*region.inputs, *region.outputs.values())]
        if node.op == FOR_EACH:
            wanted = _sliced_ends(node, inputs + outputs, number)
        else:
            wanted = [(tensor.shape, tensor.dtype) for tensor in inputs[1:] + outputs]
        if ends != wanted:
            raise PlanError(f"a region of `{node.name}` does not fit its operands and results")


def _sliced_ends(node: Node, tensors: Sequence[Tensor], region: int) -> list[tuple[object, ...]]:
    """Slices follow each other, so they cover a first axis once if they add up to it."""
    sizes, cut, items = node.attrs["sizes"], node.attrs["cut"], batch_items(**node.attrs)
    counts = repeats(**node.attrs)
    is_negative = any(size <= 0 for size in sizes) or any(count < 0 for count in counts)
    if not len(sizes) == len(counts) == len(node.regions) or is_negative:
        raise PlanError(f"the slices of `{node.name}` do not cover each item of the batch once")
    ends: list[tuple[object, ...]] = []
    for tensor, is_cut in zip(tensors, (*cut, *[True] * len(node.outputs)), strict=False):
        shape = tensor.shape
        if is_cut:
            if not shape or shape[0] % items or shape[0] // items * sizes[region] < 1:
                raise PlanError(f"the slices of `{node.name}` do not cover `{tensor.name}` once")
            shape = (shape[0] // items * sizes[region], *shape[1:])
        ends.append((shape, tensor.dtype))
    return ends


def _check_slices(nodes: Mapping[str, Node], slicing: Node) -> None:
    """Each body must be the graph's own ops, each of which keeps the items apart."""
    items = batch_items(**slicing.attrs)
    for body, size in zip(slicing.regions, slicing.attrs["sizes"], strict=True):
        inside, outside = (*body.inputs, *body.outputs.values()), slicing.inputs + slicing.outputs
        if [value.name for value in inside] != [value.name for value in outside]:
            raise PlanError(f"a slice of `{slicing.name}` takes or gives the wrong values")
        axes: dict[Value, int | None] = {}
        for part in body.nodes:
            whole = nodes.get(part.name)
            if whole is None or not _is_same_op(part, whole):
                raise PlanError(f"`{part.name}` is not an op of the graph")
            for sliced, value in _pairs(part, whole):
                if sliced not in axes:
                    axes[sliced] = _batch_axis(sliced, value, size, items)
            if not _keeps_items_apart(part, whole, axes):
                raise PlanError(
                    f"`{part.name}` runs on a slice, but needs other items of the batch"
                )


def _data(node: Node) -> tuple[Value, ...]:
    """The inputs, without those that give attributes: a slice has those settled."""
    return (
        node.operands + node.inputs[len(node.operands) + len(node.dynamic_attrs) :]
        if node.dynamic_attrs
        else node.inputs
    )


def _pairs(part: Node, whole: Node) -> list[tuple[Value, Value]]:
    return list(zip(part.inputs + part.outputs, _data(whole) + whole.outputs, strict=True))


def _is_same_op(part: Node, whole: Node) -> bool:
    counts = [(len(_data(node)), len(node.outputs)) for node in (part, whole)]
    if (part.op, part.epilogue, counts[0]) != (
        whole.op,
        whole.epilogue,
        counts[1],
    ) or part.dynamic_attrs:
        return False
    for sliced, value in _pairs(part, whole):
        if sliced.name != value.name or sliced.weight not in (None, value.weight):
            return False
    if not whole.dynamic_attrs and part.attrs == whole.attrs:
        return True
    own_attrs, attrs = attrs_of(part), attrs_of(whole)
    return all(name in _SHAPING or repr(own_attrs[name]) == repr(attrs[name]) for name in attrs)


def _batch_axis(part: Value, whole: Value, size: int, items: int) -> int | None:
    """The axis along which the value is cut; None if each slice has all of it."""
    part_dims, dims = part.dims, whole.dims
    if part_dims == dims:
        return None
    for axis, length in enumerate(dims):
        if not length % items and part_dims == (
            *dims[:axis],
            length // items * size,
            *dims[axis + 1 :],
        ):
            return axis
    raise PlanError(f"a slice does not have its share of `{whole.name}`")


def _keeps_items_apart(part: Node, whole: Node, axes: Mapping[Value, int | None]) -> bool:
    axis, *others = {axes[value] for value in part.outputs}
    reaches = None if axis is None or others else reach(whole, axis)
    if reaches is None:
        return False
    count = len(whole.operands)
    reaches = [*reaches[:count], *reaches[count + len(whole.dynamic_attrs) :]]
    # A reshape's table only says that each item has more rows on one side than on the other.
    return all(
        (rows and rows.axis) == axes[value]
        and (not rows or rows.first is None or OPS[whole.op].reshapes)
        for value, rows in zip(part.inputs, reaches, strict=True)
    )
