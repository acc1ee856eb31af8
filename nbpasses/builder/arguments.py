"""Turn a call as people write it into an op's operands and attributes."""

import inspect
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nbpasses.errors import GraphError, ShapeError
from nbpasses.ir import Array, DType
from nbpasses.ops import Op

_SYNONYMS = {"axis": "axes", "keepdims": "keepdim"}


def split_call(
    op: Op, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Operands may be given by name, and attributes by position after the last operand."""
    parameters = list(op.signature.parameters.values())
    attrs = {
        key if key in op.signature.parameters else _SYNONYMS.get(key, key): given
        for key, given in keywords.items()
    }
    if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters):
        listed = len(arguments) > 0 and isinstance(arguments[0], list | tuple)
        operands, extra = (arguments[0], arguments[1:]) if listed else (arguments, ())
    else:
        names = [p.name for p in parameters if p.kind is not p.KEYWORD_ONLY]
        operands, extra = arguments[: len(names)], arguments[len(names) :]
        operands = [*operands, *(attrs.pop(name, None) for name in names[len(operands) :])]
    if len(extra) > len(op.attributes) or attrs.keys() & list(op.attributes)[: len(extra)]:
        raise GraphError(f"{op.name}: too many arguments; it takes {call_signature(op)}")
    operands = list(operands)
    while operands and operands[-1] is None:
        operands.pop()
    if any(operand is None for operand in operands):
        raise GraphError(f"{op.name}: only the last operands may be left out")
    return operands, dict(zip(op.attributes, extra, strict=False)) | attrs


def call_signature(op: Op) -> inspect.Signature:
    parameters = [p.replace(annotation=p.empty) for p in op.signature.parameters.values()]
    return inspect.Signature(parameters)


def spelled_out(op: Op, attrs: Mapping[str, Any], rank: int) -> dict[str, Any]:
    """`padding=1` as four numbers, and the like. `rank` is that of the first operand."""
    result = {}
    for key, given in attrs.items():
        declared = str(op.attributes[key].annotation) if key in op.attributes else ""
        if key == "padding" and isinstance(given, str) and "auto_pad" in op.attributes:
            if given not in ("same", "valid"):
                raise ShapeError(f"padding must be numbers, 'same' or 'valid', not {given!r}")
            key, given = "auto_pad", "same_upper" if given == "same" else None
        elif key == "dtype":
            given = dtype_from(given).name
        elif isinstance(given, numbers.Real) and "tuple" in declared:
            spatial = max(1, rank - 2) if key in ("size", "scale") else 1
            given = (given,) * (spatial if "..." in declared else declared.count(",") + 1)
        elif key == "padding" and isinstance(given, list | tuple) and len(given) == 2:
            given = (*given, *given)
        result[key] = given
    return result


def dtype_from(given: Any) -> DType:
    try:
        dtype: DType = np.dtype(np.float32 if given is float else given)
    except TypeError:
        raise GraphError(f"{given!r} is not a dtype: try 'float32', 'int64' or 'bool'") from None
    if dtype.kind not in "biuf":
        raise GraphError(f"a tensor holds floats, integers or booleans, not {dtype}")
    return dtype


def as_array(given: Any, beside: DType | None = None) -> Array:
    """A constant in the dtype of the tensor `beside` it. On their own, floats are float32."""
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise GraphError(f"this operand is not an array: {error}") from None
    if array.dtype.kind not in "biuf":
        raise GraphError(f"an operand must be a tensor, an array or a number, not {given!r:.60}")
    if beside is None:
        return array.astype(np.float32 if array.dtype == np.float64 else array.dtype)
    with np.errstate(all="ignore"):
        converted = array.astype(beside)
    if beside.kind != "f" and not np.array_equal(converted, array):
        raise ShapeError(f"{given!r:.60} cannot be held as {beside}: `cast` the other operand")
    return converted
