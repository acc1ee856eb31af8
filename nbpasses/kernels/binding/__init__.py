"""From a plan's steps to kernel calls, with their arguments and packed weights."""

from collections.abc import Callable, Iterable

from nbpasses.kernels.binding import (
    attention,
    channelwise,
    filters,
    indexed,
    moves,
    products,
    quantized,
    recurrent,
    rowwise,
    sampling,
    sliding,
    winograd,
)
from nbpasses.kernels.launch import Call
from nbpasses.plan.steps import Kernel, Step
from nbpasses.program.binder import Binder

# The steps that are not here run in Python.
BINDINGS: dict[Kernel, Callable[[Binder, Step], Iterable[Call]]] = {
    Kernel.COPY: moves.bind_copy,
    Kernel.JOIN: moves.bind_join,
    Kernel.GATHER: indexed.bind_gather,
    Kernel.SCATTER: indexed.bind_scatter,
    Kernel.PAD: moves.bind_pad,
    Kernel.ELEMENTWISE: channelwise.bind_elementwise,
    Kernel.DEPTHWISE: products.bind_conv,
    Kernel.POOL: sliding.bind_pool,
    Kernel.RESIZE: channelwise.bind_resize,
    Kernel.FILTER: filters.bind_filter,
    Kernel.SAMPLE: sampling.bind_sample,
    Kernel.TOP_K: rowwise.bind_top_k,
    Kernel.ACCUMULATE: channelwise.bind_accumulate,
    Kernel.CONV: products.bind_conv,
    Kernel.WINOGRAD: winograd.bind_winograd,
    Kernel.CONV_TRANSPOSE: products.bind_conv_transpose,
    Kernel.MATMUL: products.bind_matmul,
    Kernel.INTEGER_CONV: quantized.bind_conv,
    Kernel.INTEGER_MATMUL: quantized.bind_matmul,
    Kernel.QUANTIZE: quantized.bind_conversion,
    Kernel.RANGE: quantized.bind_range,
    Kernel.RECURRENT: recurrent.bind_recurrent,
    Kernel.ROWWISE: rowwise.bind_rowwise,
    Kernel.ATTENTION: attention.bind_attention,
}

__all__ = ["BINDINGS", "Binder", "Call"]
