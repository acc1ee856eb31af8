"""From LLVM IR to machine code, and from machine code to an address in this process."""

from functools import cache
from pathlib import Path
from typing import Any

from llvmlite import binding

from nbpasses.kernels.emit.processor import CPU, FEATURES, TRIPLE

#: What decides the machine code, besides the IR and the processor: this file.
RECIPE = Path(__file__).read_bytes()
_OPTIMISATION = 3


def _new_machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(TRIPLE)
    relocation = "static" if TRIPLE.startswith("x86") else "default"  # As MCJIT needs.
    features = ",".join(FEATURES)
    return target.create_target_machine(CPU, features, _OPTIMISATION, relocation, jit=True)


_machine = cache(_new_machine)


@cache
def _engine() -> Any:
    """It holds all loaded code, and finds the C library's functions. It owns its machine."""
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _new_machine())


def object_code(llvm_ir: str) -> bytes:
    machine = _machine()
    with binding.create_context() as context, binding.parse_assembly(llvm_ir, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        tuning = binding.create_pipeline_tuning_options(speed_level=_OPTIMISATION)
        with binding.create_pass_builder(machine, tuning) as passes:
            passes.getModulePassManager().run(module, passes)
        return bytes(machine.emit_object(module))


def load(code: bytes, name: str) -> int:
    """The address of the function `name` in the object `code`."""
    engine = _engine()
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return int(engine.get_function_address(name))
