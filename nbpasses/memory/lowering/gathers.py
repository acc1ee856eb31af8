"""Gathers: copies whose source is moved along one axis by an index."""

from nbpasses.ir import Node
from nbpasses.memory.lowering.state import Lowering, Rule, row_axis
from nbpasses.memory.steps import Kernel, Step
from nbpasses.ops import attrs_of, reach


def lower_gather(state: Lowering, node: Node) -> bool:
    table, indices = (state.tensor(value) for value in node.operands)
    along, gathered = node.op == "take_along_axis", attrs_of(node)["axis"] % len(table.shape)
    sizes = enumerate(zip(indices.shape, table.shape, strict=False))
    overruns = along and any(own > size for axis, (own, size) in sizes if axis != gathered)
    if overruns or indices.dtype not in ("int32", "int64"):
        return False
    result = state.allocate(node.output)
    axis, attrs = row_axis(result), {"axis": gathered, "along": along}
    reaches = [] if axis is None else list(reach(node, axis) or ())[:2]
    state.add(Step(node, Kernel.GATHER, [table, indices], [result], axis, reaches, attrs=attrs))
    return True


RULES: dict[str, Rule] = dict.fromkeys(("gather", "take_along_axis"), lower_gather)
