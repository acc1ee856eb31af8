"""ProgramDesc bytes to blocks, and back."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from nbpasses.errors import FormatError
from nbpasses.formats.limits import check_op_count
from nbpasses.formats.paddle.blocks import (
    DTYPE_CODES,
    TENSOR,
    TENSOR_ARRAY,
    Block,
    Dialect,
    Operation,
    Slots,
    Typed,
    Variable,
    dtype_of,
    shape_from,
)
from nbpasses.formats.paddle.schema import ATTR_FIELDS, ProgramDesc

# What we write follows the op definitions of this release, 2.6.2.
_WRITTEN_VERSION = 2_006_002
_SCALAR_FIELDS = {1: "b", 2: "i", 3: "r"}
_LAYER_CALL = re.compile(rb"in forward\n[^\n]*?self\.(\w+)\(")


def decode(data: bytes) -> list[Block]:
    try:
        program = ProgramDesc.FromString(data)
        check_op_count(sum(len(block.ops) + 1 for block in program.blocks))
        blocks = [
            Block(
                block.parent_idx,
                {variable.name: variable for variable in map(_variable, block.vars)},
                [_operation(op) for op in block.ops],
            )
            for block in program.blocks
        ]
    except (DecodeError, UnicodeDecodeError):
        blocks = []
    if not blocks:
        raise FormatError("it is cut short, damaged or not a model: download or export it again")
    return blocks


def was_saved_here(data: bytes) -> bool:
    """Paddle lists the versions of its ops in each program, and `encode` lists none."""
    program = ProgramDesc.FromString(data)
    return program.version.version == _WRITTEN_VERSION and not program.op_version_map


def dialect_of(data: bytes) -> Dialect:
    program = ProgramDesc.FromString(data)
    version = program.version.version
    if version == _WRITTEN_VERSION and not program.HasField("op_version_map"):
        return Dialect.NBPASSES_0_2
    if version < 3_000_000:
        return Dialect.PADDLE_2
    minor = version // 1000 - 3000
    return Dialect(min(Dialect.PADDLE_3_0 + minor, Dialect.PADDLE_3_3))


def _variable(message: Any) -> Variable:
    name, kind = message.name.decode(), message.type.type
    if kind not in (TENSOR, TENSOR_ARRAY):
        return Variable(name, np.dtype(np.uint8), None, message.persistable, kind)
    tensor = (message.type.lod_tensor if kind == TENSOR else message.type.tensor_array).tensor
    shape = shape_from(tensor.dims) if kind == TENSOR else None
    return Variable(name, dtype_of(tensor.data_type), shape, message.persistable, kind)


def _slots(messages: Any) -> dict[str, list[str]]:
    return {
        slot.parameter.decode(): [name.decode() for name in names]
        for slot in messages
        if (names := slot.arguments)
    }


def _operation(message: Any) -> Operation:
    inputs, attrs, scope = _slots(message.inputs), {}, ""
    for attr in message.attrs:
        name = attr.name.decode()
        if not 0 <= attr.type < len(ATTR_FIELDS):
            raise FormatError(f"the attribute `{name}` has the unknown type {attr.type}")
        field = ATTR_FIELDS[attr.type]
        content = getattr(attr, field)
        if name == "op_callstack" and field == "strings":
            scope = b"/".join(_LAYER_CALL.findall(b"\n".join(content))).decode()
        elif field in ("var_name", "vars_name"):  # A variable in place of a value is an input.
            inputs[name] = [v.decode() for v in ([content] if field == "var_name" else content)]
        else:
            attrs[name] = _plain(content)
    scope = str(attrs.pop("op_namescope", "")).strip("/") or scope
    return Operation(message.type.decode(), inputs, _slots(message.outputs), attrs, scope, message)


def _plain(content: Any) -> Any:
    if isinstance(content, int | float):
        return content
    if isinstance(content, bytes):
        return content.decode(errors="replace")
    if hasattr(content, "__len__"):
        return tuple(map(_plain, content))
    field = _SCALAR_FIELDS.get(content.type)
    return getattr(content, field) if field else "a complex number"


def encode(blocks: Sequence[Block], inputs: Sequence[str]) -> bytes:
    program = ProgramDesc()
    program.version.version = _WRITTEN_VERSION
    program.op_version_map = b""  # Paddle always writes this field, and nbpasses 0.2 never did.
    for index, block in enumerate(blocks):
        message = program.blocks.add(idx=index, parent_idx=block.parent)
        for variable in block.variables.values():
            _encode_variable(message.vars.add(), variable)
            if variable.name in inputs:
                message.vars[-1].need_check_feed = True
        for op in block.ops:
            _encode_operation(message.ops.add(), op)
    return bytes(program.SerializeToString())


def _encode_variable(message: Any, variable: Variable) -> None:
    message.name, message.persistable = variable.name.encode(), variable.persistable
    message.type.type = variable.kind
    if variable.is_weight:
        message.is_parameter = True
    if variable.kind in (TENSOR, TENSOR_ARRAY):
        holder = message.type.lod_tensor if variable.kind == TENSOR else message.type.tensor_array
        holder.tensor.data_type = DTYPE_CODES[variable.dtype.name]
        shape = (-1,) if variable.shape is None else variable.shape
        holder.tensor.dims.extend(-1 if isinstance(dim, str) else dim for dim in shape)


def _encode_operation(message: Any, op: Operation) -> None:
    if op.message is not None:
        message.CopyFrom(op.message)
        _rename(message, op.inputs, op.outputs)
        return
    message.type = op.type.encode()
    for messages, slots in ((message.inputs, op.inputs), (message.outputs, op.outputs)):
        for slot, names in slots.items():
            messages.add(parameter=slot.encode(), arguments=[name.encode() for name in names])
    attrs: Mapping[str, Any] = {**op.attrs, "op_role": 0}
    if op.scope:
        attrs = {**attrs, "op_namescope": f"/{op.scope}/"}
    for name, content in attrs.items():
        field, content = content if isinstance(content, Typed) else (_field_for(content), content)
        content = content.encode() if isinstance(content, str) else content
        message.attrs.add(name=name.encode(), type=ATTR_FIELDS.index(field), **{field: content})


def _field_for(content: Any) -> str:
    if isinstance(content, tuple | list):
        return "floats" if any(isinstance(entry, float) for entry in content) else "ints"
    return {bool: "b", int: "i", float: "f", str: "s"}[type(content)]


def _rename(message: Any, inputs: Slots, outputs: Slots) -> None:
    for messages, slots in ((message.inputs, inputs), (message.outputs, outputs)):
        for slot in messages:
            slot.arguments[:] = [name.encode() for name in slots.get(slot.parameter.decode(), ())]
    for attr in message.attrs:
        names = [name.encode() for name in inputs.get(attr.name.decode(), ())]
        if ATTR_FIELDS[attr.type] == "var_name":
            attr.var_name = names[0]
        elif ATTR_FIELDS[attr.type] == "vars_name":
            attr.vars_name[:] = names
