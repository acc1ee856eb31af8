"""What is not known of a graph, and so of every figure that is worked out from it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from nbpasses.errors import UnsupportedError
from nbpasses.ir import Graph, Node, Value, format_shape
from nbpasses.ops import op_of
from nbpasses.ops.origin import UNTYPED, unknown_ops
from nbpasses.units import format_bytes, format_names
from nbpasses.zoo.samples import example_shapes


@dataclass(frozen=True)
class Gaps:
    """Every display writes its byte counts with `figure`, and shows the `notes` beside them."""

    #: Sentences, each with a cause and the next step. Names stand between backticks.
    notes: tuple[str, ...] = ()
    #: An input has open dimensions, so no size can be told.
    is_open: bool = False

    def __bool__(self) -> bool:
        return bool(self.notes)

    def figure(self, nbytes: float) -> str:
        return "unknown" if self.is_open else format_bytes(nbytes) + " (partial)" * bool(self)

    def noted(self, text: str) -> str:
        """A plain-text display, followed by the notes."""
        return "\n".join([text, *(f"  ! {note}" for note in self.notes)])


def gaps_of(graph: Graph) -> Gaps:
    nodes = [node for block in graph.walk() for node in block.nodes]
    open_inputs, ops = _open_inputs(graph), _unknown_ops(graph, nodes)
    # Either of those leaves later sizes open, and is then the cause to name.
    sizes = "" if open_inputs or ops else _sizes_from_data(nodes)
    notes = (open_inputs, ops, _missing_weights(nodes), sizes)
    return Gaps(tuple(filter(None, notes)), bool(open_inputs))


def _open_inputs(graph: Graph) -> str:
    inputs = [f"{v.name}{format_shape(v.shape)}" for v in graph.inputs if not v.is_static]
    if not inputs:
        return ""
    return (
        f"Sizes are unknown, because of the open dimensions of {format_names(inputs)}. "
        f"Give `shapes`, as in `nbp.with_shapes(graph, {example_shapes(graph)})`."
    )


def _unknown_ops(graph: Graph, nodes: Sequence[Node]) -> str:
    opaque = [node for node in nodes if op_of(node) is None]
    if not opaque:
        return ""
    if not (ops := unknown_ops(graph)):
        return "Figures are partial: an op was unknown when the model was loaded. Load it again."
    refusals = (n for n in opaque if "unsupported" in n.hints and UNTYPED not in n.hints)
    refused = next(refusals, None)
    why = f" (`{refused.op}` is refused where {refused.hints['unsupported']})" if refused else ""
    return (
        f"Figures are partial, and the graph cannot run: there is no implementation of "
        f"{format_names(ops)}{why}, so later results may have no size. "
        "Declare each with `nbp.register_op`, then load the model again."
    )


def _missing_weights(nodes: Sequence[Node]) -> str:
    for weight in (value.weight for node in nodes for value in node.inputs):
        if weight is not None and not weight.available:
            try:
                weight.array()
            except UnsupportedError as error:
                return (
                    f"Figures are partial, and the graph cannot run: {error}. Passes that read "
                    "weights do less without them. Put the file there, then load the model again."
                )
    return ""


def _sizes_from_data(nodes: Sequence[Node]) -> str:
    """An output that nothing reads is the caller's, and is in no figure anyway."""
    results: Iterable[Value] = (value for node in nodes for value in node.outputs)
    names = [value.name for value in results if value.readers and not value.is_static]
    if not names:
        return ""
    return (
        f"Figures are partial: the sizes of {format_names(names)} depend on data. "
        "After a run, `model.later_plans` has the plans of any layers that wait for those."
    )
