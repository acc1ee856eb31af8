"""Compute only the rows that are taken: `f(x)[a:b] = f(x[a:b])`, as each op's `reach` proves.

A classifier that reads one token so skips the others in its last layer. Where the slices are joined
again, as when a feature map is rolled, each is made apart, and the whole never exists.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import attrs_of, is_view
from nbpasses.passes.tiling.parts import Part, cut_of, make_part, needs_of, take_part
from nbpasses.rewrite import Pass, Record, opaque_use, register_pass, replace


@register_pass
@dataclass(frozen=True)
class SliceFirstPass(Pass):
    """Take a slice before an op, not after it, so that the op makes only what is read."""

    def run(self, graph: Graph, record: Record) -> None:
        slices: dict[Part, Value] = {}
        #: Values whose slices reach a concat through views alone.
        rejoined: set[Value] = set()
        for node in reversed(graph.nodes):
            cuts = _cuts(graph, node)
            if len(cuts) > 1:
                if node.output not in rejoined and not _are_rejoined(cuts):
                    continue
                rejoined.update(node.inputs if is_view(node) else ())
            _make_apart(graph, node, cuts, slices, record)


def _cuts(graph: Graph, node: Node) -> dict[Node, Part]:
    """The part that each reader takes, if nothing else needs the node's result."""
    if node not in graph or len(node.outputs) != 1 or graph.is_output(node.output):
        return {}
    cuts = {}
    for reader in node.output.readers:
        part = cut_of(reader.output) if reader.op == "slice" else None
        if part is None or opaque_use(reader.output):
            return {}
        cuts[reader] = part
    return cuts


def _are_rejoined(cuts: Mapping[Node, Part]) -> bool:
    """Whether the parts hold no row twice, and go to one concat along their own, outer axis."""
    readers = {reader for cut in cuts for reader in cut.output.readers}
    if [reader.op for reader in readers] != ["concat"] or (concat := readers.pop()).late:
        return False
    shape = next(iter(cuts.values())).value.dims
    axis: int = attrs_of(concat)["axis"] % len(shape)
    if axis == len(shape) - 1 or any(part.axis != axis for part in cuts.values()):
        return False
    return sum(part.stop - part.start for part in cuts.values()) <= shape[axis]


def _make_apart(
    graph: Graph, node: Node, cuts: Mapping[Node, Part], slices: dict[Part, Value], record: Record
) -> None:
    needs = {reader: own for reader, part in cuts.items() if (own := needs_of(part)) is not None}
    if len(needs) < len(cuts):
        return

    def taken(part: Part) -> Value:
        if part.value.weight is not None:
            return take_part(graph, part, node)
        if part in slices and (cut := slices[part].producer):  # It was made for a later op.
            graph.move(cut, node)
        else:
            slices[part] = take_part(graph, part, node)
        return slices[part]

    # The longest comes last, just before its reader, so that it can stream into that.
    for reader in sorted(cuts, key=lambda reader: reader.output.size):
        part, pairs = cuts[reader], zip(needs[reader], node.inputs, strict=True)
        made = make_part(graph, part, [taken(need) if need else own for need, own in pairs], node)
        record.did(made.producer or node, f"makes only {part.suffix} of `{part.value.name}`")
        replace(graph, reader, made)
