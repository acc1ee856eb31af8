"""Refuse a CPU that lacks an instruction of the kernels."""

from llvmlite import ir

from nbpasses.kernels.emit.access import load_int
from nbpasses.kernels.emit.control import Variable, stack, when
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import I64, Flag, Index, Int, builder, integer
from nbpasses.program.export.records import Need, Status
from nbpasses.program.export.runtime.language import constant, description, each, refuse
from nbpasses.program.libc import call_c

# As machine code: LLVM has no intrinsic for CPUID, and llvmlite assembles only for the host.
_CPUID = (
    "53 4989d0 89f8 89f1"  # push rbx; mov r8, rdx; mov eax, edi; mov ecx, esi
    " 0fa2"  # cpuid
    " 418900 41895804 41894808 4189500c"  # store eax, ebx, ecx and edx at r8
    " 5b c3"  # pop rbx; ret
)
_XGETBV = "31c9 0f01d0 c3"  # xor ecx, ecx; xgetbv; ret
_HAS_XGETBV = Need("osxsave", leaf=1, bit=27, register=2)
_RANGE_BIT = 0x8000_0000


def check_cpu(error: Int) -> None:
    message = "this CPU lacks %s: export the model on it, or for an older target"
    about = description()
    for need in each(Need, about.needs, about.need_count):
        has = _x86_has(need) if TARGET.x86 else _is_set(call_c("getauxval", need.leaf), need.bit)
        refuse(~has, error, Status.UNSUPPORTED_CPU, message, need.name)


def _is_set(word: Int, bit: Index) -> Flag:
    return word.apply("lshr", bit).apply("and_", 1).equals(1)


def _call_code(code: str, *arguments: Index) -> Int:
    function = constant(bytes.fromhex(code))
    function.section = ".text"
    kind = ir.FunctionType(I64, [I64] * len(arguments)).as_pointer()
    words = [integer(argument).raw for argument in arguments]
    return Int(builder().call(builder().bitcast(function, kind), words))


def _cpuid(leaf: Index, subleaf: Index, register: Index) -> Int:
    registers = stack(16)
    _call_code(_CPUID, leaf, subleaf, registers)
    return load_int(registers, register * 4, 4).apply("and_", 0xFFFF_FFFF)


def _reports(need: Need) -> Flag:
    last_leaf = _cpuid(integer(need.leaf).apply("and_", _RANGE_BIT), 0, 0)
    return (last_leaf >= integer(need.leaf)) & _is_set(
        _cpuid(need.leaf, need.subleaf, need.register), need.bit
    )


def _x86_has(need: Need) -> Flag:
    saved = Variable(integer(0))
    with when(_reports(_HAS_XGETBV)):
        saved.value = _call_code(_XGETBV)
    return _reports(need) & saved.value.apply("and_", need.state).equals(need.state)
