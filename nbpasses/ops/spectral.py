"""Fourier transforms. A last axis of 1 holds real numbers; one of 2, real and imaginary parts."""

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.ir import UNKNOWN, Array, Dim, Node, Shape, Value
from nbpasses.ops.dims import axis_in, shape_of, with_dim
from nbpasses.ops.facts import attrs_of
from nbpasses.ops.registry import Reach, Reaches, register_op

# Far under the last digit of the real part.
_TRACE = 2.0**-60


def _shape(x: Value, *, axis: int, length: Dim | None, inverse: bool, onesided: bool) -> Shape:
    shape = shape_of(x, least=2)
    axis = axis_in(axis, len(shape))
    if axis == len(shape) - 1 or (isinstance(shape[-1], int) and shape[-1] not in (1, 2)):
        raise ShapeError("the last axis holds the one or two parts of each number")
    size = shape[axis] if length is None else length
    if onesided and isinstance(size, str):
        size = UNKNOWN
    elif onesided and not inverse:
        size = int(size) // 2 + 1
    elif onesided and length is None:
        size = 2 * (int(size) - 1)
    return (*with_dim(shape, axis, size)[:-1], 1 if onesided and inverse else 2)


def _reach(node: Node, axis: int) -> Reaches | None:
    rank = len(node.output.dims)
    return None if axis in (attrs_of(node)["axis"] % rank, rank - 1) else [Reach(axis)]


@register_op(shape=_shape, reach=_reach, symbolic=("length",), keeps_rank=True)
def fft(
    x: Array,
    *,
    axis: int = -2,
    length: int | None = None,
    inverse: bool = False,
    onesided: bool = False,
) -> Array:
    """A `onesided` spectrum is the half that a real signal needs."""
    wide, axis = x.astype(np.float64), axis % x.ndim
    signal = wide[..., 0] + 1j * wide[..., 1] if x.shape[-1] == 2 else wide[..., 0]
    if inverse and onesided:
        return np.fft.irfft(signal, length, axis)[..., None]
    result = (np.fft.ifft if inverse else np.fft.fft)(signal, length, axis)
    if x.shape[-1] == 1 and not inverse and result.shape[axis].bit_count() > 1:
        # At such lengths ONNX Runtime leaves a positive trace beside a negative sum. Vocoders rely
        # on it: an exported `atan2` gives -pi for an exact zero, where PyTorch's own gives pi.
        total = np.moveaxis(result, axis, 0)[:1]
        total.imag = np.fmax(-total.real, 0).clip(max=1) * _TRACE
    if onesided:
        result = result.take(np.arange(result.shape[axis] // 2 + 1), axis)
    return np.stack([result.real, result.imag], -1)
