"""Derive the rows of each operand that a band of a step needs, and compare with those it declares.

The operands are known to be the op's, in the shapes that `operands.py` gives them.
"""

import numpy as np

from nbpasses.errors import PlanError
from nbpasses.ir import Array
from nbpasses.kernels.lowering.images import HEIGHT, MAX_TAPS
from nbpasses.ops import Reach, attrs_of, reach
from nbpasses.ops.ramps import Ramp, Table, ramp
from nbpasses.ops.registry import Reaches
from nbpasses.plan.checker.windows import SLIDING, windows_of
from nbpasses.plan.plan import Plan
from nbpasses.plan.steps import Kernel, Step

# Their operands are broadcast to the shape of the result.
_ALIGNED = (Kernel.COPY, Kernel.ELEMENTWISE, Kernel.QUANTIZE)
IMAGES = (*SLIDING, Kernel.CONV_TRANSPOSE, Kernel.RESIZE)


def check_rows(plan: Plan) -> None:
    for loop in plan.loops:
        for step in plan.steps[loop.first : loop.last + 1]:
            assert step.axis is not None
            needed = _reaches(step, step.axis)
            if needed is None:
                raise PlanError(f"`{step.node.name}` cannot run in bands along axis {step.axis}")
            # Fused operands come last, in the shape of the result.
            fused = sum(link.operand is not None for link in step.chain)
            whole = [None] * (len(step.inputs) - fused - len(needed))
            needed = [*needed, *whole, *[Reach(step.axis)] * fused]
            for tensor, declared, wanted in zip(step.inputs, step.reaches, needed, strict=False):
                if not _covers(step, declared, wanted):
                    raise PlanError(
                        f"`{step.node.name}` needs more rows of `{tensor.name}` than its step reads"
                    )


def _reaches(step: Step, axis: int) -> Reaches | None:
    """For the step's first inputs; the rest are needed whole. None if it cannot take this axis."""
    node, kernel, same = step.node, step.kernel, Reach(axis)
    last = len(step.output.shape) - 1
    if kernel in _ALIGNED:
        return [same] * len(step.inputs)
    if kernel in IMAGES:
        return _image_reach(step) if axis == HEIGHT else None
    match kernel:
        case Kernel.ROWWISE if axis not in (last, _lanes(step)):
            return [same] * len(step.inputs)
        case Kernel.ACCUMULATE if axis == 1:
            return [same]
        case Kernel.INTEGER_MATMUL if axis < last:
            return [same]
        case Kernel.MATMUL if axis < last:
            return [same, same if axis < last - 1 and not step.attrs["packed"] else None]
        case Kernel.ATTENTION if axis < last:
            keys = same if axis < last - 1 else None
            return [same, keys, keys, same]
        case Kernel.RECURRENT if axis == 0 and not attrs_of(node)["reverse"]:
            return [same]
        case Kernel.FILTER if axis not in (*step.attrs["merged"], _lanes(step)):
            taps = step.attrs["taps"].indices
            return [
                same if axis != step.attrs["axis"] else Reach(axis, taps.min(1), taps.max(1) + 1)
            ]
        case Kernel.JOIN:
            sizes = [part.shape[axis] for part in step.inputs]
            starts = np.cumsum([0, *sizes]).tolist()
            return [
                Reach(axis, ramp(step.rows, -start, 1, size), ramp(step.rows, 1 - start, 1, size))
                for start, size in zip(starts, sizes, strict=False)
            ]
        case Kernel.PAD | Kernel.GATHER | Kernel.REFERENCE if len(step.outputs) == 1:
            return reach(node, axis)
        case Kernel.SAMPLE if axis == HEIGHT:
            return reach(node, axis)
    return None


def _lanes(step: Step) -> int | None:
    """The axis that fills the vectors of a kernel which goes across lines."""
    x = step.inputs[0]
    is_along = step.kernel is Kernel.ROWWISE and x.is_contiguous_along(-1)
    return None if is_along or step.attrs.get("merged") else x.order[-1]


def _image_reach(step: Step) -> Reaches | None:
    if step.kernel not in SLIDING:
        return (reach(step.node, HEIGHT) or [None])[:1]
    rows = windows_of(step.node)[0]
    # Such a frame is read as one run of memory, which cannot wrap round a ring.
    return [None if step.kernel is Kernel.CONV and rows.taps > MAX_TAPS else rows.reach(HEIGHT)]


def _covers(step: Step, declared: Reach | None, wanted: Reach | None) -> bool:
    if step.kernel is Kernel.REFERENCE:  # It is handed exactly the rows that it declares.
        plain = all(own is None or own.first is None for own in (declared, wanted))
        return plain and (declared and declared.axis) == (wanted and wanted.axis)
    if declared is None or wanted is None or declared.axis != wanted.axis:
        return declared is None
    if _same_table(declared.first, wanted.first) and _same_table(declared.stop, wanted.stop):
        return True
    rows = np.arange(step.rows)
    (low, high), (first, stop) = (rows_needed(own, rows, rows + 1) for own in (declared, wanted))
    return bool((((low <= first) & (stop <= high)) | (first >= stop)).all())


def _same_table(first: Table | None, second: Table | None) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return first.dtype == second.dtype and first.tobytes() == second.tobytes()
    return type(first) is type(second) and first == second


def rows_needed(rows: Reach, begin: Array, end: Array) -> tuple[Array, Array]:
    """The rows of the operand that each of these bands needs."""
    if rows.first is None or rows.stop is None:
        return begin, end
    first, stop = rows.first, rows.stop
    # The least first row from here on and the greatest stop so far hold for any table.
    first = first if isinstance(first, Ramp) else np.minimum.accumulate(first[::-1])[::-1]
    stop = stop if isinstance(stop, Ramp) else np.maximum.accumulate(stop)
    return first.take(begin, mode="clip"), stop.take(end - 1, mode="clip") * (end > begin)
