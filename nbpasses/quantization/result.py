"""What `quantize` gives: the narrowed graph, and what was chosen for each layer and why."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nbpasses.display import Displayed
from nbpasses.ir import Graph
from nbpasses.ir.narrow import NarrowWeight
from nbpasses.quantization.formats import Format
from nbpasses.quantization.layers import Layer, Narrowed, stored_bytes
from nbpasses.units import format_bytes


class LayerReport(NamedTuple):
    name: str
    op: str
    format: str
    #: The bytes of its weight, now and as it was.
    nbytes: int
    original_bytes: int
    #: The outputs' relative error if this layer alone took bytes. None if it was not measured.
    sensitivity: float | None = None
    #: Why it is no narrower. Empty if no format would save more.
    reason: str = ""
    is_narrowed: bool = False
    #: The other nodes that use its weight.
    sharers: tuple[str, ...] = ()


def report_of(
    layer: Layer, narrowed: Narrowed | None, reason: str, sensitivity: float | None = None
) -> LayerReport:
    weight = narrowed.weight if narrowed else layer.weight
    if narrowed:
        format = narrowed.format.name
    elif isinstance(weight, NarrowWeight):
        format = Format(weight.packed_format, weight.arithmetic).name
    else:
        format = "float32"
    sizes = stored_bytes(weight), stored_bytes(layer.weight)
    node, sharers = layer.node, tuple(use.node.name for use in layer.sharers)
    return LayerReport(
        node.name, node.op, format, *sizes, sensitivity, reason, bool(narrowed), sharers
    )


class Point(NamedTuple):
    """A way to narrow the graph. The time is the cost model's, over that of the original."""

    error: float
    relative_time: float
    footprint_bytes: int


@dataclass(frozen=True, eq=False, repr=False)
class Quantized(Displayed):
    graph: Graph
    layers: Sequence[LayerReport]
    #: The remaining fields are only filled in from samples.
    tolerance: float | None = None
    #: `graph` and the original, as measured on the held-out samples.
    chosen: Point | None = None
    original: Point | None = None
    #: Every graph that was measured.
    trials: Sequence[Point] = ()
    #: What the layers' sensitivities predict, from wide to narrow; empty for a user's own error.
    estimates: Sequence[Point] = ()
    fitted_samples: int = 0
    held_out_samples: int = 0

    @property
    def error(self) -> float | None:
        """On the held-out samples."""
        return self.chosen.error if self.chosen else None

    @property
    def weights_bytes(self) -> int:
        """Of the layers' weights, without biases or the kernels' padding."""
        return sum(layer.nbytes for layer in self.layers)

    @property
    def original_weights_bytes(self) -> int:
        return sum(layer.original_bytes for layer in self.layers)

    @property
    def why_unchanged(self) -> str:
        """Empty if any layer was narrowed."""
        if any(layer.is_narrowed for layer in self.layers):
            return ""
        if not self.layers:
            return "it has no layers with float32 weights"
        if self.trials:
            least = min(trial.error for trial in self.trials)
            return (
                f"the least error measured, {least:.2g}, is not safely within the tolerance of "
                f"{self.tolerance:g}"
            )
        largest = max(self.layers, key=lambda layer: layer.nbytes)
        return f"its largest layer, `{largest.name}`, stays as it is because {largest.reason}"

    @property
    def facts(self) -> list[str]:
        if self.why_unchanged:
            return [f"nothing can be narrowed: {self.why_unchanged}"]
        sizes = format_bytes(self.weights_bytes), format_bytes(self.original_weights_bytes)
        count = sum(layer.is_narrowed for layer in self.layers)
        facts = [
            f"{count} of {len(self.layers)} layers narrowed",
            "weights {}, from {}".format(*sizes),
        ]
        if self.chosen:
            facts.append(f"estimated time {self.chosen.relative_time:.2f}×")
            facts.append(f"error {self.chosen.error:.2g}, within {self.tolerance:g}")
        return facts

    def format_counts(self) -> Counter[str]:
        return Counter(layer.format for layer in self.layers)

    def __repr__(self) -> str:
        return f"<Quantized {self.graph.name}: {'; '.join(self.facts)}>"
