"""Compare tensors by the elements that they list, whatever their shapes."""

from nbpasses.ir import Weight
from nbpasses.ir.sizes import typical
from nbpasses.plan.tensors import Tensor


def same_elements(first: Tensor, second: Tensor) -> bool:
    """Whether both go through the same bytes in row-major order."""
    if first.buffer is not second.buffer:
        one, other = first.buffer.weight, second.buffer.weight
        if one is None or other is None or not same_weight(one, other):
            return False
    if first.offset != second.offset or first.dtype != second.dtype:
        return False
    is_identical = first.strides == second.strides and first.shape == second.shape
    return is_identical or first.runs == second.runs


def same_weight(first: Weight, second: Weight) -> bool:
    if first.key == second.key:
        return True
    if (first.dtype, first.shape) != (second.dtype, second.shape):
        return False
    are_known = first.available and second.available
    return are_known and first.array().tobytes() == second.array().tobytes()


def has_distinct_elements(tensor: Tensor) -> bool:
    """Whether each axis steps over all that lies inside it, so that no write hits another."""
    inside = 0
    # An open axis whose typical size is 1 has the stride of the one outside it.
    for size, stride in sorted(tensor.extents, key=lambda pair: list(map(typical, pair[::-1]))):
        if stride <= inside:
            return 0 in tensor.shape
        inside += (size - 1) * stride
    return True


def before_copy(view: Tensor, source: Tensor, target: Tensor) -> Tensor | None:
    """Where the elements of `view` were, before `source` was copied to `target`.

    The view starts where the target does. None unless the copy wrote every element of it.
    """
    if source.shape != target.shape or not view.dtype == source.dtype == target.dtype:
        return None
    if not has_distinct_elements(target):
        return None
    if same_elements(view, target):
        return source
    axes = _joint_axes(source, target)
    left = [size - 1 for size, _, _ in axes]  # how much further the view may go along each
    found: list[tuple[int, int]] = []
    for size, stride in reversed(view.runs):
        while stride and size > 1:  # A run may cross several axes.
            axis = next((a for a, (_, written, _) in enumerate(axes) if written <= stride), None)
            if axis is None or stride % axes[axis][1]:
                return None
            step = stride // axes[axis][1]
            count = min(size, left[axis] // step + 1)
            if count < 2 or size % count:
                return None
            left[axis] -= (count - 1) * step
            found.append((count, step * axes[axis][2]))
            size, stride = size // count, stride * count
        found.append((size, 0))
    return source.view([size for size, _ in found[::-1]], [stride for _, stride in found[::-1]])


def _joint_axes(source: Tensor, target: Tensor) -> list[tuple[int, int, int]]:
    """The size and both strides of each axis, in the target's order, merged if both allow."""
    axes: list[tuple[int, int, int]] = []
    for axis in target.order:
        size, written, read = target.shape[axis], target.strides[axis], source.strides[axis]
        if size > 1:
            if axes and axes[-1][1:] == (size * written, size * read):
                size *= axes.pop()[0]
            axes.append((size, written, read))
    return axes
