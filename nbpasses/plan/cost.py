"""The cost model, in seconds on one current desktop core.

Only ratios matter. The constants do not follow the host, so a graph gets one plan everywhere.
"""

import numpy as np

from nbpasses.ir import Array
from nbpasses.ir.sizes import typical_sizes
from nbpasses.plan.steps import Kernel, Step
from nbpasses.plan.tensors import MemorySpace

CALL = 0.25e-6
# With several threads: the barrier that ends each call, and each byte that two cores share.
SHARED_CALL, SEAM_BYTE = 1e-6, 0.1e-9
# Synchronisation cost per parallel step. It only matters when comparing with batch-parallel plans,
# which have none.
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


# A kernel that streams through memory, and does little with each element.
PLAIN_FLOPS = 80e9
# The kernel that convolutions and matrix products share.
PRODUCT_FLOPS = 220e9


def step_flops(step: Step) -> int:
    return step.kind.flops(step)


def step_bytes(step: Step) -> int:
    return sum(tensor.nbytes for tensor in step.inputs + step.outputs)


def weight_bytes(step: Step) -> int:
    """What each band reads again in full."""
    return step.kind.reread_bytes(step)


def first_read(step: Step) -> tuple[float, float]:
    """The step's wait for its weights, and how many times over its rows can hide that."""
    rows = step.kind.rows_per_weight(step)
    return (0.0, 0.0) if rows is None else (COLD_BYTE * weight_bytes(step), rows / HIDING_ROWS)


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


@typical_sizes()
def whole_seconds(step: Step) -> float:
    """The step run in one piece, were all its tensors in cache."""
    return step.kind.seconds(step)


def moved_bytes(step: Step) -> int:
    return sum(
        t.nbytes
        for t in step.inputs + step.outputs
        if t.buffer.memory_space is not MemorySpace.WEIGHT
    )


def kernel_seconds(step: Step, flops_a_second: float = PLAIN_FLOPS) -> float:
    """The usual cost: a call, arithmetic at this rate, and one pass over each tensor."""
    waiting = moved_bytes(step) * NEAR_BYTE + weight_bytes(step) * 3 * WEIGHT_BYTE
    return CALL + step_flops(step) / flops_a_second + waiting
