"""How the time of each pass grows with the graph: `python -m benchmarks.pass_scaling`.

Each pass gets the graph that the default pipeline hands it. Times are of the CPU, and include the
manager's verification.
"""

import argparse
import gc
import time
from collections.abc import Callable, Iterator

import numpy as np

import nbpasses as nbp
from nbpasses.analysis import sort_nodes
from nbpasses.ir import Graph, Value
from nbpasses.ops import emit


def block(graph: Graph, x: Value) -> Value:
    """Something for every pass to do."""

    def op(name: str, *operands: Value, **attrs: object) -> Value:
        return emit(graph, name, operands, attrs).output

    def weight(*shape: int, fill: float = 0.5) -> Value:
        return graph.add_weight("w", np.full(shape, fill, np.float32))

    filters = op("tanh", weight(4, 4, 3, 3))
    padded = op("pad", op("multiply", x, weight()), pads=(0, 0, 1, 1, 0, 0, 1, 1))
    y = op("batch_norm", op("conv2d", padded, filters), *(weight(4) for _ in range(4)))
    y = op("assign", op("multiply", y, op("sigmoid", y)))
    op("abs", y)
    y = op("add", op("relu", y), op("relu", y))
    y = op("conv2d", op("add", op("divide", y, weight()), weight()), weight(4, 4, 1, 1))
    y = op("softmax", op("reshape", op("flatten", y), shape=(1, 4, 8, 8)))
    return op("assign", op("add", y, x))


def chain(ops: int) -> Graph:
    graph = Graph("chain")
    value = graph.add_input("x", "float32", (1, 4, 8, 8))
    while len(graph) < ops:
        value = block(graph, value)
    graph.set_output("y", value)
    return graph


def wide(ops: int) -> Graph:
    """Branches that all read one value, and are all live until one concat."""
    graph = Graph("wide")
    x = emit(graph, "relu", [graph.add_input("x", "float32", (1, 4, 8, 8))]).output
    branches: list[Value] = []
    while len(graph) < ops:
        start = emit(graph, "leaky_relu", [x], {"alpha": 1 / (2 + len(branches))}).output
        branches += [block(graph, start), emit(graph, "tanh", [x]).output]
    graph.set_output("y", emit(graph, "concat", branches, {"axis": 1}).output)
    return graph


def cpu_seconds(function: Callable[..., object], *arguments: object) -> float:
    gc.collect()
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def timings(graph: Graph) -> Iterator[tuple[str, float]]:
    for kind in ("TS", "TDFS"):
        yield f"sort, {kind}", cpu_seconds(sort_nodes, graph, kind)
    for each in nbp.DfgPassManager():
        if each.name == "memory_optimize_pass":
            rival = nbp.DfgPassManager([(each, {"strategy": "cluster"})])
            yield f"{each.name}, cluster", cpu_seconds(rival.transform, graph.copy())
        yield each.name, cpu_seconds(nbp.DfgPassManager([each]).transform, graph)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", type=int, nargs="+", default=[1_000, 10_000, 100_000])
    columns = {
        f"{shape.__name__} {ops:,}": dict(timings(shape(ops)))
        for shape in (chain, wide)
        for ops in parser.parse_args().ops
    }
    print(f"| ms | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name in next(iter(columns.values())):
        cells = (f"{column[name] * 1000:,.1f}" for column in columns.values())
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
