"""What a library does around the interpreter, emitted in the kernel language.

The code is the same for every model, which it knows only by its `Description`. It calls only the C
library of Linux, and is compiled for the oldest CPU, so that it can refuse one that is too old.
"""

import inspect
from collections.abc import Callable
from typing import Any

from nbpasses.kernels.emit.values import I32, I64, builder
from nbpasses.program.export.runtime import contexts, loading, running, states
from nbpasses.program.export.runtime.threads import HELPER, helper
from nbpasses.program.jit import function_body

#: The header's functions. Those that give no word give a status.
PUBLIC: tuple[Callable[..., Any], ...] = (
    loading.load,
    loading.unload,
    loading.input_info,
    loading.output_info,
    contexts.arena_bytes,
    contexts.new_context,
    contexts.free_context,
    states.new_state,
    states.free_state,
    states.state_length,
    states.truncate_state,
    states.copy_state,
    running.output_shapes,
    running.run,
)


def symbol_of(function: Callable[..., Any]) -> str:
    """The linker gives it its public name, which starts with the model's."""
    return f"nbpasses.{function.__name__}"


def emit_runtime(module: Any) -> None:
    for name, emitter in {HELPER: helper, **{symbol_of(each): each for each in PUBLIC}}.items():
        signature = inspect.signature(emitter)
        result = I32 if signature.return_annotation is None else I64
        with function_body(module, name, result, len(signature.parameters)) as arguments:
            if (word := emitter(*arguments)) is not None:
                builder().ret(word.raw)
