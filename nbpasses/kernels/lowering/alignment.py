"""Change steps' row axes, so that they can stream along with their neighbours.

A rule picks a step's axis from its result alone, and takes axis 0 for the batch. But that axis may
hold the windows of an image, for example, and then it is the one that the rows arrive along.
"""

from collections.abc import Iterator
from typing import NamedTuple

from nbpasses.ir.sizes import typical
from nbpasses.ops import Reach
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import Rows, Tensor


class _RowAxis(NamedTuple):
    axis: int
    reaches: list[Reach | None]


def align_rows(steps: list[Step], inputs: list[Tensor]) -> None:
    # Attention within windows needs no barrier if all around it goes window by window.
    queries = [
        step.inputs[0] for step in steps if step.kind.works_on_lines and step.node.op == "attention"
    ]
    windows = {query.shape[0] for query in queries if query.strides[0] == max(query.strides)}
    windows -= {1, *(tensor.shape[0] for tensor in inputs if tensor.shape)}
    written: dict[Step, Rows | None] = {}
    #: Steps that follow no step but each other, and so can take their readers' axis.
    free: set[Step] = set()
    for step in steps:
        if step.kind.works_on_lines and _counts_windows(step, windows):
            _take_first_axis(step)
        elif step.axis is not None and step.kind.any_row_axis:
            fed = [tensor for tensor in step.inputs if tensor.writers]
            _follow_writers(step, written, sum(typical(tensor.size) for tensor in fed))
            pairs = zip(step.inputs, step.reaches, strict=True)
            if all(
                free.issuperset(t.writers) or not _follows(t, needed, written)
                for t, needed in pairs
            ):
                free.add(step)
        written[step] = step.written_rows
    reads = [
        (step, index)
        for step in steps
        for index, tensor in enumerate(step.inputs)
        if len(tensor.writers) == 1 and tensor.writers[0] in free
    ]
    followed = {
        step.inputs[index].writers[0]
        for step, index in reads
        if step not in free and _follows(step.inputs[index], step.reaches[index], written)
    }
    for step, index in reversed(reads):
        tensor, rows = step.inputs[index], step.reaches[index]
        if rows and tensor.writers[0] not in followed:
            followed.add(writer := tensor.writers[0])
            if not _follows(tensor, rows, written):
                _lead(writer, tensor, rows)


def _counts_windows(step: Step, windows: set[int]) -> bool:
    shape = step.output.shape
    return len(shape) > 2 and shape[0] in windows and step.output.is_dense() and step.axis == 1


def _take_first_axis(step: Step) -> None:
    if way := next((way for way in _other_axes(step) if way.axis == 0), None):
        _take(step, way)


def _other_axes(step: Step) -> Iterator[_RowAxis]:
    result = step.output
    for axis in range(len(result.shape)):
        if axis == step.axis or result.strides[axis] == 1 or not result.rows_along(axis):
            continue
        needed = step.needed_rows(axis)
        if needed is None or any(rows and rows.first is not None for rows in needed):
            continue
        if not step.kind.in_python:  # Only rows that some step writes are worth following.
            needed = [
                rows if rows and tensor.writers and tensor.strides[rows.axis] else None
                for tensor, rows in zip(step.inputs, needed, strict=True)
            ]
        yield _RowAxis(axis, needed)


def _follows(tensor: Tensor, rows: Reach | None, written: dict[Step, Rows | None]) -> bool:
    writer_rows = written[tensor.writers[-1]] if tensor.writers else None
    return bool(rows and writer_rows and tensor.rows_along(rows.axis, writer_rows.span))


def _follow_writers(step: Step, written: dict[Step, Rows | None], fed: int) -> None:
    def followed(reaches: list[Reach | None]) -> int:
        pairs = zip(step.inputs, reaches, strict=True)
        return sum(
            typical(tensor.size) for tensor, rows in pairs if _follows(tensor, rows, written)
        )

    most = followed(step.reaches)
    for way in _other_axes(step) if most < fed else ():
        if (elements := followed(way.reaches)) > most:
            most = elements
            _take(step, way)


def _lead(writer: Step, tensor: Tensor, rows: Reach) -> None:
    for way in _other_axes(writer):
        writer_rows = writer.output.rows_along(way.axis)
        if writer_rows and tensor.rows_along(rows.axis, writer_rows.span):
            _take(writer, way)
            return


def _take(step: Step, way: _RowAxis) -> None:
    step.axis, step.reaches, step.granule = *way, 1
