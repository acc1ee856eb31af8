"""Count the instructions in the busiest loop of some kernels, as compiled for each target.

Time under an emulator says nothing about Arm hardware. A count at least shows whether a loop is
mostly arithmetic, and whether it keeps its sums in registers.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from llvmlite import ir

import nbpasses as nbp
from benchmarks.tables import markdown
from nbpasses.kernels.emit.processor import NAMED
from nbpasses.kernels.emit.target import targeting
from nbpasses.program import native
from nbpasses.program.build import build_program
from nbpasses.program.jit import emit_function
from nbpasses.runtime.compiler import Compiler

_PRODUCT = re.compile(r"fmla|[su]dot|[su]m(lal|ull)|vfmadd|vpmaddwd")
_STACK = re.compile(r"\[(sp|x29)\b|\(%rsp\)")


def _weight(*shape: int, dtype: Any = np.float32) -> Any:
    return np.random.default_rng(0).integers(-99, 99, shape).astype(dtype)


def _bytes(b: Any) -> Any:
    x, zeros = b.input("x", (128, 384), "uint8"), (np.uint8(0), np.int8(0), np.zeros(384, np.int32))
    return b.integer_matmul(x, *map(b.weight, (_weight(384, 384, dtype=np.int8), *zeros)))


def _image(b: Any) -> Any:
    return b.input("x", (1, 64, 56, 56))


LAYERS: dict[str, Callable[[Any], Any]] = {
    "matrix product": lambda b: b.input("x", (128, 384)) @ _weight(384, 384),
    "Winograd 3x3": lambda b: b.conv2d(_image(b), _weight(64, 64, 3, 3), padding=1),
    "depthwise 3x3": lambda b: b.conv2d(_image(b), _weight(64, 1, 3, 3), padding=1, groups=64),
    "attention": lambda b: b.attention(*(b.input(name, (1, 4, 128, 64)) for name in "qkv")),
    "int8 matrix product": _bytes,
}


def inner_loops(assembly: str) -> Iterator[list[str]]:
    """The instructions from each label to a jump back to it, with no other loop between."""
    instructions: list[str] = []
    labels: dict[str, int] = {}
    for line in map(str.strip, assembly.splitlines()):
        if line.endswith(":"):
            labels[line[:-1]] = len(instructions)
        elif line and not line.startswith("."):
            instructions.append(line)
            if (target := line.split()[-1]) in labels:
                yield instructions[labels[target] :]
                labels = {}


def _count(pattern: re.Pattern[str], loop: list[str]) -> int:
    return sum(bool(pattern.search(line)) for line in loop)


def busiest_loop(graph: nbp.Graph, target: str) -> list[str]:
    plan, module = Compiler(graph, None, None, 1).plan(), ir.Module()
    with targeting(replace(NAMED[target], for_library=True)):
        for number, variant in enumerate(build_program(plan, {})[0].kernels):
            emit_function(module, f"kernel{number}", variant)
        loops = inner_loops(native.assembly(str(module)))
        return max(loops, key=lambda loop: _count(_PRODUCT, loop))


def main() -> None:
    rows = []
    for name, layer in LAYERS.items():
        builder = nbp.GraphBuilder()
        graph = builder.build(y=layer(builder))
        loops = (busiest_loop(graph, target) for target in NAMED)
        counts = ((len(loop), _count(_PRODUCT, loop), _count(_STACK, loop)) for loop in loops)
        rows.append([name, *(" / ".join(map(str, each)) for each in counts)])
    print(markdown(["instructions / products / stack accesses", *NAMED], rows, text_columns=1))


if __name__ == "__main__":
    main()
