"""Write all the files of an export."""

from collections.abc import Sequence
from pathlib import Path

from nbpasses.kernels.emit.target import TARGET, targeting
from nbpasses.kernels.launch import Variant
from nbpasses.program import cache, jit, native
from nbpasses.program.dispatch import serve
from nbpasses.program.export import linker, runtime
from nbpasses.program.export.cpu_needs import cpu_needs
from nbpasses.program.export.description import Describer, stamp_module
from nbpasses.program.export.folder import replacing, signed
from nbpasses.program.export.interface import Interface
from nbpasses.program.export.sources import EXAMPLE, PACKAGE, sources
from nbpasses.program.export.weights_file import WeightsFile
from nbpasses.program.formulas import resize
from nbpasses.program.interpreter import interpret
from nbpasses.program.program import Program


def write_export(
    folder: Path, interface: Interface, programs: Sequence[Program], arena_bytes: int
) -> None:
    """A run takes the first Program that fits. They must be built for the current target."""
    texts, binaries = [interface.header, EXAMPLE, PACKAGE], [interface.library, interface.weights]
    with replacing(folder, texts, binaries) as drafts:
        stamp = _write_binaries(drafts, interface, programs, arena_bytes)
        for name, source in sources(interface, stamp).items():
            (drafts / name).write_bytes(signed(name, source.encode()))


def _variants(programs: Sequence[Program]) -> list[Variant]:
    variants: list[Variant] = [(interpret,)]
    for program in programs:
        variants += [*[(serve,)] * (program.threads > 1), *program.kernels]
        variants += [(resize,)] * (program.sizing is not None)
    return list(dict.fromkeys(variants))


def _write_binaries(
    drafts: Path, interface: Interface, programs: Sequence[Program], arena_bytes: int
) -> bytes:
    """Gives the stamp by which the library knows its weights."""
    variants, weights = _variants(programs), WeightsFile(programs)
    with jit.compiling():
        symbols, kernels = zip(*jit.object_files(variants), strict=True)
        describer = Describer(interface, weights, dict(zip(variants, symbols, strict=True)))
        description = describer.module(programs, arena_bytes, cpu_needs(TARGET.processor, kernels))
        with targeting(TARGET.processor.baseline):
            objects = [*kernels, jit.cached_code("runtime", runtime.emit_runtime)]
        objects.append(native.object_code(description))
    stamp = weights.write(drafts / interface.weights, cache.digest(*objects))
    with jit.compiling():
        objects.append(native.object_code(stamp_module(stamp)))
    public = {f"{interface.name}_{f.__name__}": runtime.symbol_of(f) for f in runtime.PUBLIC}
    linker.link(drafts / interface.library, objects, public)
    return stamp
