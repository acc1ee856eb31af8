"""From LLVM IR to machine code, and from machine code to an address in this process."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

from llvmlite import binding

from nbpasses.kernels.emit.processor import Processor, host
from nbpasses.kernels.emit.target import TARGET

#: What decides the machine code, besides the IR and the processor: this file.
RECIPE = Path(__file__).read_bytes()
_OPTIMISATION = 3


def _new_machine(processor: Processor) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    if processor.triple != host().triple:  # The other back ends add 8 MiB to the process.
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
    target, features = binding.Target.from_triple(processor.triple), ",".join(processor.features)
    machine = partial(target.create_target_machine, processor.cpu, features, _OPTIMISATION)
    if processor.for_library:
        return machine("pic", "small")
    return machine("static" if processor.x86 else "default", jit=True)  # As MCJIT needs.


_machine = cache(_new_machine)


@cache
def _engine() -> Any:
    """It holds all loaded code, and finds the C library's functions. It owns its machine."""
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _new_machine(host()))


@contextmanager
def _optimised(llvm_ir: str) -> Iterator[tuple[Any, Any]]:
    """The target's machine, and the module."""
    machine = _machine(TARGET.processor)
    with binding.create_context() as context, binding.parse_assembly(llvm_ir, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        tuning = binding.create_pipeline_tuning_options(speed_level=_OPTIMISATION)
        with binding.create_pass_builder(machine, tuning) as passes:
            passes.getModulePassManager().run(module, passes)
        yield machine, module


def object_code(llvm_ir: str) -> bytes:
    with _optimised(llvm_ir) as (machine, module):
        return bytes(machine.emit_object(module))


def assembly(llvm_ir: str) -> str:
    with _optimised(llvm_ir) as (machine, module):
        return str(machine.emit_assembly(module))


def load(code: bytes, name: str) -> int:
    """The address of the function `name` in the object `code`."""
    engine = _engine()
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return int(engine.get_function_address(name))
