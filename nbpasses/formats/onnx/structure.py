"""What can be told from a model's nodes before they are translated: order, size and scopes."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from onnx import FunctionProto, GraphProto, NodeProto, TensorProto

from nbpasses.errors import FormatError
from nbpasses.formats.limits import MAX_NESTING, check_nesting, check_op_count
from nbpasses.formats.onnx.tensors import text

FunctionKey = tuple[str, str, str]


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else text(name)


def function_key(node: NodeProto) -> FunctionKey:
    return domain_of(node.domain), node.op_type, node.overload


def node_name(node: NodeProto) -> str:
    return text(node.name or next(filter(None, node.output), node.op_type))


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def tensors_in(nodes: Iterable[NodeProto]) -> Iterator[TensorProto]:
    for node in nodes:
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for graph in subgraphs(node):
            yield from graph.initializer
            yield from tensors_in(graph.node)


def reads(node: NodeProto) -> list[str]:
    """The names that a node reads, with those that its subgraphs take from outside."""
    return [*filter(None, node.input), *(n for graph in subgraphs(node) for n in free_names(graph))]


def free_names(graph: GraphProto) -> list[str]:
    own = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
    own.update(tensor.values.name for tensor in graph.sparse_initializer)
    own.update(name for node in graph.node for name in node.output)
    read = [name for node in graph.node for name in reads(node)]
    read += [value.name for value in graph.output]
    return [name for name in dict.fromkeys(read) if name not in own]


def in_order(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """File order, except that each node comes after those that it reads."""
    maker = {name: index for index, node in enumerate(nodes) for name in node.output}
    needs = [{maker[name] for name in reads(node) if name in maker} for node in nodes]
    if all(needed < index for index, own in enumerate(needs) for needed in own):
        return list(nodes)
    waiting = defaultdict(list)
    for index, own in enumerate(needs):
        for needed in own:
            waiting[needed].append(index)
    ready, ordered = [index for index, own in enumerate(needs) if not own], []
    while ready:
        done = heapq.heappop(ready)
        ordered.append(nodes[done])
        for index in waiting[done]:
            needs[index].remove(done)
            if not needs[index]:
                heapq.heappush(ready, index)
    if len(ordered) < len(nodes):
        index, seen = next(index for index, own in enumerate(needs) if own), set()
        while index not in seen:
            seen.add(index)
            index = min(needs[index])
        raise FormatError(f"it has a cycle: `{node_name(nodes[index])}` needs its own result")
    return ordered


def check_size(graph: GraphProto, functions: Mapping[FunctionKey, FunctionProto]) -> None:
    """Apply the limits to the model as it will be once its functions are inlined."""
    sizes: dict[FunctionKey, int] = {}

    def size(nodes: Sequence[NodeProto], depth: int) -> int:
        check_nesting(depth)
        total = len(nodes)
        for node in nodes:
            total += sum(size(inner.node, depth + 1) for inner in subgraphs(node))
            if functions and (key := function_key(node)) in functions:
                if depth == MAX_NESTING:
                    raise FormatError(
                        f"the function `{text(node.op_type)}` calls itself, or is nested past the "
                        f"limit of {MAX_NESTING} levels"
                    )
                if key not in sizes:
                    sizes[key] = size(functions[key].node, depth + 1)
                total += sizes[key]
        check_op_count(total)
        return total

    size(graph.node, 0)


def scope_of(node: NodeProto) -> str | None:
    """The module that the exporter says a node came from, as "a/b/c"."""
    for entry in node.metadata_props:
        if entry.key == "namespace":  # ": Net/a: A/a.b: B/add_1: aten.add", from torch.export
            paths = [part.partition(":")[0] for part in text(entry.value).split("/")[:-1]]
            if paths == ["_empty_nn_module_stack_from_metadata_hook"]:  # It stands for no module.
                return None
            pairs = zip(["", *paths], paths, strict=False)
            return "/".join(path.removeprefix(f"{outer}.") for outer, path in pairs if path)
    scope, slash, _ = text(node.name).rpartition("/")
    return scope.strip("/") if slash else None
