"""The less common element-wise ops."""

import math

import numpy as np

from nbpasses.ir import Array
from nbpasses.ops.elementwise import binary, boolean, elementwise, unary

unary("sin", np.sin, fusible=True)
unary("cos", np.cos, fusible=True)
unary("tan", np.tan)
unary("asin", np.arcsin)
unary("acos", np.arccos)
unary("atan", np.arctan, fusible=True)
unary("sinh", np.sinh)
unary("cosh", np.cosh)
unary("asinh", np.arcsinh)
unary("acosh", np.arccosh)
unary("atanh", np.arctanh)
unary("expm1", np.expm1, fusible=True)
unary("log1p", np.log1p, fusible=True)
unary("sign", np.sign, fusible=True, jumps=True)
unary("round", np.round, fusible=True, jumps=True)
unary("isnan", np.isnan, boolean)
unary("isinf", np.isinf, boolean)
unary("bitwise_not", np.invert)
binary("bitwise_and", np.bitwise_and)
binary("bitwise_or", np.bitwise_or)
binary("bitwise_xor", np.bitwise_xor)
binary("bitwise_left_shift", np.left_shift)
binary("bitwise_right_shift", np.right_shift)
binary("logical_xor", np.logical_xor, boolean)
binary("floor_divide", np.floor_divide, jumps=True)
binary("remainder", np.remainder, fusible=True, jumps=True)
binary("fmod", np.fmod, fusible=True, jumps=True)


@elementwise(fusible=True)
def elu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.asarray(np.maximum(x, 0) + alpha * np.expm1(np.minimum(x, 0)))


@elementwise(fusible=True)
def softplus(x: Array) -> Array:
    """`log(1 + exp(x))`."""
    return np.asarray(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))


@elementwise(fusible=True)
def mish(x: Array) -> Array:
    # tanh(log(1 + e)) = n / (n + 2) with n = e (e + 2). Past the cap, that rounds to 1.
    power = np.exp(np.minimum(x, math.log(np.finfo(x.dtype).max) / 2 - 1))
    grown = power * (power + 2)
    return np.asarray(x * (grown / (grown + 2)))
