"""Calls from emitted code to the C library."""

from llvmlite import ir

from nbpasses.kernels.emit.values import I32, I64, Index, Int, builder, integer

#: The functions that give a pointer or a `long`. The others are taken to give an `int`.
_WIDE = {"__errno_location", "getauxval", "lseek", "mmap", "strerror", "strrchr"}
#: For those that take any number of arguments: how many are fixed.
_VARIADIC = {"open": 2, "snprintf": 3}


def call_c(name: str, *arguments: Index) -> Int:
    """On every supported processor, an integer or a pointer is passed as one 64-bit word."""
    module, fixed = builder().module, _VARIADIC.get(name, len(arguments))
    signature = ir.FunctionType(I64 if name in _WIDE else I32, [I64] * fixed, name in _VARIADIC)
    function = module.globals.get(name) or ir.Function(module, signature, name)
    result = builder().call(function, [integer(argument).raw for argument in arguments])
    return Int(builder().sext(result, I64))
