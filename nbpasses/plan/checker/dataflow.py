"""Follow the graph op by op, showing where each value lies and which steps wrote all of it."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from nbpasses.errors import PlanError
from nbpasses.ir import ArrayWeight, Node, Value
from nbpasses.ops import attrs_of, op_of
from nbpasses.ops.carried import EXTEND
from nbpasses.ops.control import FOR_EACH
from nbpasses.ops.registry import is_builtin
from nbpasses.ops.views import slice_index
from nbpasses.plan.checker.operands import check_operands
from nbpasses.plan.checker.places import Places, Writers, check_declared, fills_buffer
from nbpasses.plan.constants import constant_tensor
from nbpasses.plan.plan import Plan
from nbpasses.plan.steps import Kernel, Step
from nbpasses.plan.tensors import MemorySpace, Tensor


def check_dataflow(plan: Plan) -> None:
    places = Places(plan)
    _check_ends(plan)
    for value, tensor in zip(plan.graph.inputs, plan.inputs, strict=True):
        places.settle(value, tensor, ())
    for node, steps in _nodes_with_steps(plan):
        if steps:
            check_operands(places, steps)
        elif not all(map(places.is_done, node.outputs)):  # A chain may have stored a cast.
            _check_move(places, node)
    for (name, value), tensor in zip(plan.graph.outputs.items(), plan.outputs, strict=True):
        writers = places.writers(tensor, places[value])
        if writers is None:
            raise PlanError(f"the output `{name}` does not hold `{value.name}`")
        check_declared("the caller", tensor, writers)


def _check_ends(plan: Plan) -> None:
    """Each input and output is a whole array of its own."""
    graph, seen = plan.graph, set()
    for memory_space, values, tensors in (
        (MemorySpace.INPUT, graph.inputs, plan.inputs),
        (MemorySpace.OUTPUT, list(graph.outputs.values()), plan.outputs),
    ):
        if len(values) != len(tensors):
            raise PlanError(f"the plan does not have the {memory_space}s of its graph")
        for value, tensor in zip(values, tensors, strict=True):
            buffer = tensor.buffer
            fits = (buffer.memory_space, tensor.shape, tensor.dtype) == (
                memory_space,
                value.shape,
                value.dtype,
            )
            if buffer.memory_space is not MemorySpace.HEAP and (
                buffer in seen or not fits or not fills_buffer(tensor)
            ):
                raise PlanError(f"the {memory_space} `{value.name}` is not an array of its own")
            seen.add(buffer)


def _nodes_with_steps(plan: Plan) -> Iterator[tuple[Node, list[Step]]]:
    """The graph's nodes with their steps but for copies. A sliced run counts as its `for_each`."""
    nodes = {node.name: node for node in plan.graph.nodes}
    steps: dict[str, list[Step]] = defaultdict(list)
    for step in plan.steps:
        if step.kernel is not Kernel.COPY:
            steps[step.node.name].append(step)
    stand_ins: dict[str, Node | None] = {}
    for name, (step, *others) in steps.items():
        if name not in nodes and step.node.op == FOR_EACH:
            *earlier, last = (node.name for node in step.node.regions[0].nodes)
            stand_ins |= {**dict.fromkeys(earlier), last: step.node}
        elif name not in nodes or not is_twin(step.node, nodes[name]):
            raise PlanError(f"`{name}` is not an op of the graph")
        if any(other.node is not step.node for other in others):
            raise PlanError(f"`{name}` is computed twice")
    for name, node in nodes.items():
        if computed := stand_ins.get(name, node):
            yield computed, steps.get(computed.name, [])


def is_twin(first: Node, second: Node) -> bool:
    """Slicing works on a copy of the graph."""

    def facts(node: Node) -> tuple[object, ...]:
        values = [(value.name, value.shape, value.weight) for value in node.inputs + node.outputs]
        return node.op, node.attrs, node.dynamic_attrs, node.epilogue, values

    return first is second or facts(first) == facts(second)


def _check_move(places: Places, node: Node) -> None:
    """An op with no step of its own: its result is made of its operands, or of copies of them."""
    op = op_of(node)
    if op is None or not is_builtin(op) or node.epilogue:
        raise PlanError(f"no step computes `{node.name}`")
    if node.op in ("concat", EXTEND):
        _check_concat(places, node)
        return
    views = [places[node.inputs[0]]] if op.reshapes else _views(places, node)
    for value, view in zip(node.outputs, views, strict=False):
        place = places.claimed(value)
        places.settle(value, place, _filled(places, node, place, view, value))


def _filled(places: Places, node: Node, place: Tensor, wanted: Tensor, value: Value) -> Writers:
    writers = places.writers(place, wanted)
    if writers is None:
        raise PlanError(f"`{node.name}` does not put all of `{wanted.name}` in `{value.name}`")
    return writers


def _check_concat(places: Places, node: Node) -> None:
    whole, start = places.claimed(node.output), 0
    axis, writers = attrs_of(node).get("axis", 0), list[Step]()
    for part in node.operands:
        section = whole.sliced(axis, slice(start, start := start + part.dims[axis]))
        writers += _filled(places, node, section, places[part], node.output)
    places.settle(node.output, whole, tuple(writers))


def _views(places: Places, node: Node) -> Iterator[Tensor]:
    attrs = attrs_of(node)
    if node.op == "full":
        number = np.asarray(attrs["value"]).astype(node.output.dtype).reshape(())
        yield constant_tensor(node.name, ArrayWeight(number)).broadcast(node.output.dims)
        return
    if node.op not in ("transpose", "expand", "split", "tile", "slice", "pad"):
        raise PlanError(f"no step computes `{node.name}`")
    x = places[node.inputs[0]]
    if node.op == "transpose":
        yield x.transposed(attrs["perm"])
    elif node.op == "expand":
        yield x.broadcast(node.output.dims)
    elif node.op == "split":
        axis, start = attrs["axis"], 0
        for part in node.outputs:
            yield x.sliced(axis, slice(start, start := start + part.dims[axis]))
    elif node.op == "tile":
        sizes = zip(node.output.dims, x.shape, strict=True)
        shape = [size for new, old in sizes for size in (new // old, old)]
        yield x.view(shape, [stride for step in x.strides for stride in (0, step)])
    else:
        for axis, cut in enumerate(_cuts(node, x.shape)):
            x = x if cut == slice(None) else x.sliced(axis, cut)
        yield x


def _cuts(node: Node, shape: tuple[int, ...]) -> tuple[slice, ...]:
    attrs = attrs_of(node)
    if node.op == "slice":
        return slice_index(len(shape), **attrs)
    if any(pad > 0 for pad in attrs["pads"]):
        raise PlanError(f"no step computes `{node.name}`")
    sides = zip(shape, attrs["pads"], attrs["pads"][len(shape) :], strict=False)
    return tuple(slice(-before, size + after) for size, before, after in sides)
