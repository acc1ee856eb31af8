"""The ProgramDesc messages, under our own package name so that Paddle can be imported beside us.

Text is declared as bytes and enums as integers, so that the parser drops nothing.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# For each field: its number, then its type, with `*` if it is repeated.
_MESSAGES = {
    "ProgramDesc": {
        "blocks": (1, "BlockDesc*"),
        "version": (4, "Version"),
        "op_version_map": (5, "bytes"),
    },
    "Version": {"version": (1, "int64")},
    "BlockDesc": {
        "idx": (1, "int32"),
        "parent_idx": (2, "int32"),
        "vars": (3, "VarDesc*"),
        "ops": (4, "OpDesc*"),
    },
    "VarDesc": {
        "name": (1, "bytes"),
        "type": (2, "VarType"),
        "persistable": (3, "bool"),
        "need_check_feed": (4, "bool"),
        "is_parameter": (5, "bool"),
    },
    "VarType": {"type": (1, "int32"), "lod_tensor": (3, "Holder"), "tensor_array": (4, "Holder")},
    "Holder": {"tensor": (1, "TensorDesc")},
    "TensorDesc": {"data_type": (1, "int32"), "dims": (2, "int64*")},
    "OpDesc": {
        "inputs": (1, "Slot*"),
        "outputs": (2, "Slot*"),
        "type": (3, "bytes"),
        "attrs": (4, "Attr*"),
    },
    "Slot": {"parameter": (1, "bytes"), "arguments": (2, "bytes*")},
    "Scalar": {"type": (1, "int32"), "b": (2, "bool"), "i": (3, "int64"), "r": (4, "double")},
    "Attr": {
        "name": (1, "bytes"),
        "type": (2, "int32"),
        "i": (3, "int32"),
        "f": (4, "float"),
        "s": (5, "bytes"),
        "ints": (6, "int32*"),
        "floats": (7, "float*"),
        "strings": (8, "bytes*"),
        "b": (10, "bool"),
        "bools": (11, "bool*"),
        "block_idx": (12, "int32"),
        "l": (13, "int64"),
        "blocks_idx": (14, "int32*"),
        "longs": (15, "int64*"),
        "float64s": (16, "double*"),
        "var_name": (17, "bytes"),
        "vars_name": (18, "bytes*"),
        "float64": (19, "double"),
        "scalar": (20, "Scalar"),
        "scalars": (21, "Scalar*"),
    },
}

# An attribute's type is the position, here, of the field that holds it.
ATTR_FIELDS = tuple(name for name in _MESSAGES["Attr"] if name not in ("name", "type"))


def _pool() -> descriptor_pool.DescriptorPool:
    file = descriptor_pb2.FileDescriptorProto(name="nbpasses.proto", package="nbpasses")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field_name, (number, kind) in fields.items():
            field = message.field.add(name=field_name, number=number)
            field.label = field.LABEL_REPEATED if kind.endswith("*") else field.LABEL_OPTIONAL
            kind = kind.removesuffix("*")
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".nbpasses.{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _pool()


def _message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"nbpasses.{name}"))


ProgramDesc, OpDesc, TensorDesc = map(_message_class, ("ProgramDesc", "OpDesc", "TensorDesc"))
