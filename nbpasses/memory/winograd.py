"""What Winograd's method costs each layer in weights, and saves it in time."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator
from typing import NamedTuple

from nbpasses.ir import Graph, Node
from nbpasses.kernels.kinds.winograd import WINOGRAD
from nbpasses.memory.search_space import SearchSpace
from nbpasses.plan.footprint import slices_in
from nbpasses.plan.steps import Step
from nbpasses.tuning.budgets import LEAST_SAVING, PROCESS_BYTES


class WinogradLayer(NamedTuple):
    """The convolutions that read one weight, such as an op and its rematerialised copies."""

    weight: str
    added_bytes: int
    saved_seconds: float
    #: Whether it saves a larger share of the run's time than it adds of the process's memory.
    repays: bool


def winograd_layers(fast: SearchSpace, direct: SearchSpace) -> list[WinogradLayer]:
    """From one graph lowered with the method and without. The least time for a byte comes first."""
    fast_bytes, fast_seconds = _by_weight(fast)
    direct_bytes, direct_seconds = _by_weight(direct)
    # As for rematerialisation, the unstreamed peak stands for the arena, which takes a search.
    memory = PROCESS_BYTES + direct_bytes.total() + direct.whole_bound
    seconds = sum(direct_seconds.values())
    layers = []
    for weight, nbytes in fast_bytes.items():
        if weight and (added := nbytes - direct_bytes[weight]) > 0:
            saved = direct_seconds[weight] - fast_seconds[weight]
            repays = saved / seconds >= added / memory
            layers.append(WinogradLayer(weight, added, saved, repays))
    if sum(layer.added_bytes for layer in layers if not layer.repays) <= LEAST_SAVING * memory:
        # That saving is too small to give up any time for.
        layers = [layer._replace(repays=True) for layer in layers]
    return sorted(layers, key=lambda layer: layer.saved_seconds / layer.added_bytes)


def without_winograd(graph: Graph, weights: Collection[str]) -> Graph:
    """A copy in which the convolutions that read these weights are computed directly."""
    graph = graph.copy()
    for block in graph.walk():
        for node in block.nodes:
            if _weight_of(node) in weights:
                del node.hints[WINOGRAD]
    return graph


def _weight_of(node: Node) -> str:
    """The name of its weight if the node may use the method, and otherwise nothing."""
    return node.inputs[1].name if node.hints.get(WINOGRAD) else ""


def _by_weight(space: SearchSpace) -> tuple[Counter[str], dict[str, float]]:
    """The bytes of packed weights, and the seconds, summed for each value of `_weight_of`."""
    nbytes, seconds = Counter[str](), dict[str, float]()
    seen: set[Hashable] = set()
    for step, step_seconds in _timed_steps(space):
        weight, arrays = _weight_of(step.node), step.packed_weights()
        nbytes[weight] += sum(size for key, size in arrays.items() if key not in seen)
        seconds[weight] = seconds.get(weight, 0) + step_seconds
        seen.update(arrays)
    return nbytes, seconds


def _timed_steps(space: SearchSpace, times: int = 1) -> Iterator[tuple[Step, float]]:
    for index, step in enumerate(space.flow.steps):
        yield step, times * float(space.prices.seconds[index])
        for region, child in enumerate(space.children.get(index, ())):
            yield from _timed_steps(child, times * slices_in(step.node, region))
