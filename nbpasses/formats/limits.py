"""What a model file may declare. Each limit is checked before anything is allocated for it."""

import math
from collections.abc import Sequence

from nbpasses.errors import FormatError
from nbpasses.ir import Dim, DType, format_shape
from nbpasses.units import format_bytes

MAX_OPS = 1_000_000
MAX_NESTING = 16
MAX_RANK = 32
MAX_TENSOR_BYTES = 2**40
MAX_PROGRAM_BYTES = 2**31 - 1  # protobuf's own limit


def check_op_count(count: int) -> None:
    if count > MAX_OPS:
        raise FormatError(f"it has more than the limit of {MAX_OPS:,} ops")


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise FormatError(f"its control flow is nested past the limit of {MAX_NESTING} levels")


def check_tensor(name: str, dtype: DType, shape: Sequence[Dim] | None) -> None:
    """Unknown and empty dimensions count as 1."""
    if shape is None:
        return
    if len(shape) > MAX_RANK:
        raise FormatError(f"`{name}` has {len(shape)} dimensions; the limit is {MAX_RANK}")
    known = [dim for dim in shape if isinstance(dim, int) and dim]
    if known and min(known) < 0:
        raise FormatError(f"`{name}` has the impossible shape {format_shape(tuple(shape))}")
    if math.prod(known) * dtype.itemsize > MAX_TENSOR_BYTES:
        raise FormatError(
            f"`{name}` is declared {dtype}{format_shape(tuple(shape))}, "
            f"past the limit of {format_bytes(MAX_TENSOR_BYTES)} for one tensor"
        )
