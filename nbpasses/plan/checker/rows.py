"""Derive the rows of each operand that a band of a step needs, and compare with those it declares.

The operands are known to be the op's, in the views that the step's kind matches.
"""

import numpy as np

from nbpasses.errors import PlanError
from nbpasses.ir import Array
from nbpasses.ir.sizes import typical, typical_sizes
from nbpasses.ops import Reach, reach
from nbpasses.ops.ramps import Ramp, Table, keeps_its_start
from nbpasses.ops.registry import Reaches
from nbpasses.plan.kind import Kind
from nbpasses.plan.plan import Plan
from nbpasses.plan.steps import Kernel, Step


def check_rows(plan: Plan) -> None:
    for loop in plan.loops:
        for step in plan.steps[loop.first : loop.last + 1]:
            assert step.axis is not None
            _check_covered(step, step.needed_rows(step.axis))
            if _has_reach_of_op(step):
                of_op = reach(step.node, step.axis)
                if of_op is not None or not step.kind.extends_reach:
                    _check_covered(step, of_op and of_op[: len(step.node.operands)])


def _has_reach_of_op(step: Step) -> bool:
    """A kernel that takes its op's operands as they are needs all that the op says it does."""
    is_plain = type(step.kind).match is Kind.match
    return is_plain and step.kernel not in (Kernel.COPY, Kernel.REFERENCE)


def _check_covered(step: Step, needed: Reaches | None) -> None:
    name = step.node.name
    if needed is None:
        raise PlanError(f"`{name}` cannot run in bands along axis {step.axis}")
    for tensor, declared, wanted in zip(step.inputs, step.reaches, needed, strict=False):
        if not _covers(step, declared, wanted):
            raise PlanError(f"`{name}` needs more rows of `{tensor.name}` than its step reads")


def _covers(step: Step, declared: Reach | None, wanted: Reach | None) -> bool:
    if step.kernel is Kernel.REFERENCE:  # It is handed exactly the rows that it declares.
        plain = all(rows is None or rows.first is None for rows in (declared, wanted))
        return plain and (declared and declared.axis) == (wanted and wanted.axis)
    if declared is None or wanted is None or declared.axis != wanted.axis:
        return declared is None
    if _same_table(declared.first, wanted.first) and _same_table(declared.stop, wanted.stop):
        return True
    tables = (declared.first, declared.stop, wanted.first, wanted.stop)
    # Numbers at one size say nothing of another, unless a smaller one only cuts the tables short.
    rows = np.arange(typical(step.rows) if all(map(keeps_its_start, tables)) else int(step.rows))
    (low, high), (first, stop) = (rows_needed(side, rows, rows + 1) for side in (declared, wanted))
    return bool((((low <= first) & (stop <= high)) | (first >= stop)).all())


def _same_table(first: Table | None, second: Table | None) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return first.dtype == second.dtype and first.tobytes() == second.tobytes()
    return type(first) is type(second) and first == second


@typical_sizes()
def rows_needed(rows: Reach, begin: Array, end: Array) -> tuple[Array, Array]:
    """The rows of the operand that each of these bands needs."""
    if rows.first is None or rows.stop is None:
        return begin, end
    first, stop = rows.first, rows.stop
    # The least first row from here on and the greatest stop so far hold for any table.
    first = first if isinstance(first, Ramp) else np.minimum.accumulate(first[::-1])[::-1]
    stop = stop if isinstance(stop, Ramp) else np.maximum.accumulate(stop)
    return first.take(begin, mode="clip"), stop.take(end - 1, mode="clip") * (end > begin)
