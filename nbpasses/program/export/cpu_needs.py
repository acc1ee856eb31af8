"""The features that a library's code may use, of those that its target has."""

from collections.abc import Iterable

import numpy as np

from nbpasses.kernels.emit.processor import Processor
from nbpasses.program.export.records import Need

_EAX, _EBX, _ECX, _EDX = range(4)
_EXTENDED = 0x8000_0001
_YMM, _ZMM, _APX = 0x6, 0xE6, 1 << 19
# By CPUID's leaf, subleaf and register. Left out is what LLVM uses only when asked by name.
_X86: dict[tuple[int, int, int], dict[str, int]] = {
    (1, 0, _ECX): {
        "sse3": 0,
        "ssse3": 9,
        "fma": 12,
        "sse4.1": 19,
        "sse4.2": 20,
        "movbe": 22,
        "popcnt": 23,
        "avx": 28,
        "f16c": 29,
    },
    (7, 0, _EBX): {
        "bmi": 3,
        "avx2": 5,
        "bmi2": 8,
        "avx512f": 16,
        "avx512dq": 17,
        "avx512ifma": 21,
        "avx512cd": 28,
        "avx512bw": 30,
        "avx512vl": 31,
    },
    (7, 0, _ECX): {
        "avx512vbmi": 1,
        "avx512vbmi2": 6,
        "gfni": 8,
        "avx512vnni": 11,
        "avx512bitalg": 12,
        "avx512vpopcntdq": 14,
    },
    (7, 0, _EDX): {"avx512fp16": 23},
    (7, 1, _EAX): {"avxvnni": 4, "avx512bf16": 5, "avxifma": 23},
    (7, 1, _EDX): {"avxvnniint8": 4, "avxneconvert": 5, "avxvnniint16": 10, "egpr": 21},
    (_EXTENDED, 0, _ECX): {"lzcnt": 5, "sse4a": 6, "xop": 11, "fma4": 16, "tbm": 21},
}
_HWCAP, _HWCAP2 = 16, 26
_ARM = {
    _HWCAP: {"lse": 8, "fullfp16": 10, "rdm": 12, "rcpc": 15, "dotprod": 20, "sve": 22},
    _HWCAP2: {"sve2": 1, "i8mm": 13, "bf16": 14},
}
#: The fixed bits of SDOT and UDOT, by vector and by element: each as a mask and its value.
_DOT_PRODUCTS = ((0x9FE0FC00, 0x0E809400), (0x9FC0F400, 0x0F80E000))


def cpu_needs(processor: Processor, objects: Iterable[bytes]) -> list[Need]:
    """Each has its name as text. Arm's dot products are needed only by code that has one."""
    names = {feature[1:] for feature in processor.features if feature.startswith("+")}
    if processor.x86:
        return [
            Need(name, leaf, bit, register, subleaf, _saved_state(name))
            for (leaf, subleaf, register), bits in _X86.items()
            for name, bit in bits.items()
            if name in names
        ]
    if not any(map(_has_dot_product, objects)):
        names.discard("dotprod")
    return [Need(n, leaf, bit) for leaf in _ARM for n, bit in _ARM[leaf].items() if n in names]


def _saved_state(name: str) -> int:
    if name.startswith("avx"):
        return _ZMM if name.startswith("avx512") else _YMM
    return _APX if name == "egpr" else 0


def _has_dot_product(code: bytes) -> bool:
    words = np.frombuffer(code, "<u4", len(code) // 4)
    return any(((words & mask) == bits).any() for mask, bits in _DOT_PRODUCTS)
