"""Export a compiled model: its plans become Programs for the target, and those a library."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from nbpasses.errors import InputError, UnsupportedError
from nbpasses.formats.files import PathLike, blaming, user_path
from nbpasses.kernels.emit.processor import NAMED, Processor, host
from nbpasses.kernels.emit.target import targeting
from nbpasses.ops.carried import carried_by
from nbpasses.plan.plan import Plan
from nbpasses.program.build import build_program
from nbpasses.program.denormals import needs_denormals
from nbpasses.program.export.interface import Interface, Port, c_prefix
from nbpasses.program.export.linker import check_linker
from nbpasses.program.export.writer import write_export
from nbpasses.program.program import Program
from nbpasses.reference.feeds import check_runnable, out_of_memory
from nbpasses.runtime.export.covering import Covering, cover
from nbpasses.runtime.export.refusals import refuse_numpy_steps

if TYPE_CHECKING:
    from nbpasses.runtime.plans import Plans


def export(plans: Plans, path: PathLike, target: str | None) -> Path:
    """Inputs that have defaults keep them, whatever has been fed since."""
    folder, processor, compiler = user_path(path), _processor(target), plans.original
    cache, keeps_denormals = plans.cache_of(compiler), needs_denormals(compiler.source)
    packed = {} if target else plans.machine.constants

    def build(plan: Plan) -> Program:
        check_runnable(plan.graph)
        refuse_numpy_steps(plan, compiler.source)
        check_linker()
        try:
            return build_program(plan, packed, keeps_denormals)[0]
        except MemoryError as error:
            raise out_of_memory(plan.graph, error) from None

    with targeting(replace(processor, for_library=True)):
        if compiler.is_static:
            covering = _fixed(plan := cache.plan or compiler.plan(), build(plan))
        else:
            covering = cover(compiler, [each.planned for each in cache.open.executors], build)
        interface = Interface(
            c_prefix(folder.resolve().name),
            target or f"{processor.triple.partition('-')[0]} Linux ({processor.cpu})",
            covering.inputs,
            covering.outputs,
            carried_by(compiler.graph),
        )
        with blaming(folder, "export to"):
            write_export(folder, interface, covering.programs, covering.arena_bytes)
    return folder


def _fixed(plan: Plan, program: Program) -> Covering:
    inputs = {value.name: value for value in plan.graph.inputs}
    ports = (
        tuple(Port(name, value.dtype, *[value.dims] * 3) for name, value in values.items())
        for values in (inputs, plan.graph.outputs)
    )
    return Covering([program], program.arena_bytes, *ports)


def _processor(target: str | None) -> Processor:
    choices = ", ".join(map(repr, NAMED))
    if target is None:
        if "linux" not in host().triple or not host().triple.startswith(("x86_64", "aarch64")):
            raise UnsupportedError(f"exports run on 64-bit Linux: name a target, one of {choices}")
        return host()
    if not isinstance(target, str) or target not in NAMED:
        raise InputError(f"the target must be None, for this CPU, or one of {choices}: {target!r}")
    return NAMED[target]
