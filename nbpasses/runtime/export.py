"""Export a compiled model: its plan becomes a Program for the target, and that a library."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from nbpasses.errors import InputError, UnsupportedError
from nbpasses.formats.files import PathLike, blaming, user_path
from nbpasses.ir import Graph, Node
from nbpasses.kernels.emit.processor import NAMED, Processor, host
from nbpasses.kernels.emit.target import targeting
from nbpasses.plan.plan import STAGE, Plan
from nbpasses.plan.steps import Kernel
from nbpasses.program.build import build_program
from nbpasses.program.denormals import needs_denormals
from nbpasses.program.export.interface import Interface, Port, c_prefix
from nbpasses.program.export.linker import check_linker
from nbpasses.program.export.writer import write_export
from nbpasses.reference.feeds import check_runnable, out_of_memory

if TYPE_CHECKING:
    from nbpasses.runtime.model import Model


def export(model: Model, path: PathLike, target: str | None) -> Path:
    """Inputs that have defaults keep them, whatever has been fed since."""
    folder, processor, compiler = user_path(path), _processor(target), model._original
    if not compiler.is_static:
        inputs = ", ".join(repr(value) for value in compiler.graph.inputs if not value.is_static)
        raise InputError(f"an export needs the sizes of {inputs}: fix them with `nbp.with_shapes`")
    plan = model._caches[compiler].plan or compiler.plan()
    check_runnable(plan.graph)
    _refuse_numpy_steps(plan, compiler.source)
    check_linker()
    interface = Interface(
        c_prefix(folder.resolve().name),
        target or f"{processor.triple.partition('-')[0]} Linux ({processor.cpu})",
        tuple(Port(value.name, value.dtype, value.dims, value.dims) for value in plan.graph.inputs),
        tuple(Port(name, v.dtype, v.dims, v.dims) for name, v in plan.graph.outputs.items()),
    )
    with targeting(replace(processor, for_library=True)):
        try:
            constants = {} if target or model._machine is None else model._machine._constants
            program, _ = build_program(plan, constants, needs_denormals(compiler.source))
        except MemoryError as error:
            raise out_of_memory(plan.graph, error) from None
        with blaming(folder, "export to"):
            write_export(folder, interface, [program])
    return folder


def _processor(target: str | None) -> Processor:
    choices = ", ".join(map(repr, NAMED))
    if target is None:
        if "linux" not in host().triple or not host().triple.startswith(("x86_64", "aarch64")):
            raise UnsupportedError(f"exports run on 64-bit Linux: name a target, one of {choices}")
        return host()
    if not isinstance(target, str) or target not in NAMED:
        raise InputError(f"the target must be None, for this CPU, or one of {choices}: {target!r}")
    return NAMED[target]


def _numpy_nodes(plan: Plan, outer: Node | None = None) -> Iterator[tuple[Node, Node]]:
    """Each op that has no kernel, with the op of the outermost graph that it is part of."""
    for step in plan.steps:
        if step.kernel is Kernel.REGIONS:
            for nested in plan.nested[step]:
                yield from _numpy_nodes(nested, outer or step.node)
        elif step.node.op == STAGE:
            yield step.node, step.node.attrs["rest"].compiler.graph.nodes[0]
        elif step.kind.in_python:
            yield step.node, outer or step.node


def _source_name(source: Graph, *nodes: Node) -> str | None:
    """Passes may have renamed an op, or have moved it into a region."""
    for node in nodes:
        results = {value.name for value in node.outputs}
        for each in source.nodes:
            if each.name == node.name or any(value.name in results for value in each.outputs):
                return each.name
    return None


def _refuse_numpy_steps(plan: Plan, source: Graph) -> None:
    if not (found := list(_numpy_nodes(plan))):
        return
    names: dict[str, dict[str, None]] = {}
    for node, outer in found:
        if node.op == STAGE:
            names["layers whose shapes depend on data, from"] = {f"`{outer.name}`": None}
        else:
            names.setdefault(node.op, {})[f"`{node.name}`"] = None
    listed = "; ".join(f"{op} {', '.join(nodes)}" for op, nodes in names.items())
    cuts = dict.fromkeys(filter(None, (_source_name(source, *pair) for pair in found)))
    raise UnsupportedError(
        f"`{source.name}` cannot be exported, since these run in Python: {listed}. "
        "Export the part before them, and do the rest in your program: "
        f"nbp.compile(nbp.cut_before(graph, {', '.join(map(repr, cuts)) or 'NAME'}))"
    )
