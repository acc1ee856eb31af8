"""Which weights need not be in memory as a whole."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nbpasses.ir import ArrayWeight
from nbpasses.plan.steps import Kernel
from nbpasses.plan.tensors import Buffer
from nbpasses.tuning.runtime import LARGE_WEIGHTS_BYTES

if TYPE_CHECKING:
    from nbpasses.plan.plan import Plan


def paged_tables(plan: Plan) -> set[Buffer]:
    """Large tables that are gathered from. They are mapped, so only the rows in use are resident.

    A table that the graph already holds as an array is read where it is.
    """
    tables = (step.inputs[0].buffer for step in plan.steps if step.kernel is Kernel.GATHER)
    return {
        table
        for table in tables
        if table.weight is not None
        and table.nbytes >= LARGE_WEIGHTS_BYTES
        and not isinstance(table.weight, ArrayWeight)
    }
