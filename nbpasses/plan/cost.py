"""The cost model, in seconds on one current desktop core.

Only ratios matter. The constants do not follow the host, so a graph gets one plan everywhere.
"""

import numpy as np

from nbpasses.ir import Array
from nbpasses.ops import flops
from nbpasses.plan.steps import IN_PYTHON, Kernel, Step
from nbpasses.plan.tensors import Home

CALL = 0.25e-6
# With several threads each call ends in a wait for all of them, and a row passes between cores.
SHARED_CALL, SEAM_BYTE = 1e-6, 0.1e-9
# What threads lose on each step that they share. Plans differ little in it, unless they share none.
SHARED_STEP = 8e-6
PYTHON_CALL = 20e-6
# Seconds for each byte: in the core's own cache, and the extra beyond it.
NEAR_BYTE = 0.008e-9
_WORKING_SETS = np.log2([0.5, 2.0, 16.0, 64.0]) + 20
_FAR_BYTE = np.array([0.0, 0.008, 0.010, 0.035]) * 1e-9
# Each band of a matrix product walks its weights again, with fewer pixels to hide the wait.
WEIGHT_BYTE = 0.003e-9
# A matrix's first read is from main memory. Work on this many rows hides that.
COLD_BYTE, HIDING_ROWS = 0.033e-9, 32

_FLOPS_A_SECOND = {
    Kernel.CONV: 220e9,
    Kernel.WINOGRAD: 90e9,  # for each row of the input that a patch reads
    Kernel.CONV_TRANSPOSE: 160e9,
    Kernel.MATMUL: 220e9,
    Kernel.INTEGER_CONV: 750e9,
    Kernel.INTEGER_MATMUL: 750e9,
    Kernel.ATTENTION: 170e9,
    Kernel.DEPTHWISE: 120e9,
    Kernel.REFERENCE: 2e9,
}
_PACKS_WEIGHTS = (
    Kernel.CONV,
    Kernel.WINOGRAD,
    Kernel.CONV_TRANSPOSE,
    Kernel.MATMUL,
    Kernel.INTEGER_CONV,
    Kernel.INTEGER_MATMUL,
)


def step_flops(step: Step) -> int:
    if step.kernel is Kernel.FILTER:
        return 2 * step.output.size * int(step.attrs["taps"].indices.shape[1])
    return 0 if step.kernel is Kernel.COPY else flops(step.node)


def step_bytes(step: Step) -> int:
    return sum(tensor.nbytes for tensor in step.inputs + step.outputs)


def weight_bytes(step: Step) -> int:
    """What each band reads again in full."""
    batched = step.kernel is Kernel.ATTENTION or step.attrs.get("packed") is False
    if batched and step.axis is not None and step.axis < len(step.output.shape) - 2:
        return 0  # Each band has matrices of its own.
    if step.kernel is Kernel.ATTENTION:
        return step.inputs[1].nbytes + step.inputs[2].nbytes
    if step.kernel is Kernel.RECURRENT:  # With nothing to hide the wait, they count double.
        return 2 * step.node.inputs[1].nbytes
    if step.kernel is Kernel.WINOGRAD:
        return step.inputs[1].nbytes * (step.granule + 2) ** 2 // 9
    return step.inputs[1].nbytes if step.kernel in _PACKS_WEIGHTS else 0


def first_read(step: Step) -> tuple[float, float]:
    """A matmul's wait for its weights, and how many times over its rows can hide that."""
    if step.kernel is not Kernel.MATMUL or not step.attrs["packed"]:
        return 0.0, 0.0
    return COLD_BYTE * weight_bytes(step), step.output.size / step.output.shape[-1] / HIDING_ROWS


def far_byte(working_set: Array | float) -> Array:
    """The extra time for each byte of a working set of this size."""
    return np.asarray(np.interp(np.log2(np.maximum(working_set, 1)), _WORKING_SETS, _FAR_BYTE))


def weight_byte_again(far_byte: Array) -> Array:
    """The time for each byte of weights that a later band reads. Prefetching hides most of it."""
    return WEIGHT_BYTE * 0.5 + far_byte * 0.3


def band_seconds(step: Step, threads: int) -> float:
    """What each further band of the step costs, beside its work."""
    if step.kernel is Kernel.REFERENCE:
        return PYTHON_CALL
    row_bytes = sum(tensor.nbytes for tensor in step.outputs[:1]) / step.rows
    return CALL if threads == 1 else SHARED_CALL + SEAM_BYTE * row_bytes


def whole_seconds(step: Step) -> float:
    """The step run in one piece, were all its tensors in cache."""
    in_python = step.kernel in IN_PYTHON
    if step.kernel is Kernel.REGIONS:
        return PYTHON_CALL
    if step.kernel is Kernel.GATHER:  # It reads only as much of its table as it takes.
        return CALL + 4 * step.output.nbytes * NEAR_BYTE
    moved = sum(t.nbytes for t in step.inputs + step.outputs if t.buffer.home is not Home.WEIGHT)
    work = (
        max(step_flops(step), moved // 4) if step.kernel is Kernel.REFERENCE else step_flops(step)
    )
    arithmetic = work / _FLOPS_A_SECOND.get(step.kernel, 80e9)
    if step.kernel is Kernel.WINOGRAD:
        arithmetic /= step.granule + 2
    waiting = moved * NEAR_BYTE + weight_bytes(step) * 3 * WEIGHT_BYTE
    return (PYTHON_CALL if in_python else CALL) + arithmetic + waiting
