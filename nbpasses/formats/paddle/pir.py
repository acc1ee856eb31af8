"""Paddle 3's PIR, versions 1 to 4, as a network."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from nbpasses.errors import FormatError
from nbpasses.formats.limits import check_nesting, check_op_count
from nbpasses.formats.paddle.blocks import (
    RAW,
    TENSOR_ARRAY,
    Dialect,
    Network,
    Operation,
    Variable,
    bind,
    branch,
    dtype_of,
    loop,
    shape_from,
)

VERSIONS = {
    1: Dialect.PADDLE_3_0,
    2: Dialect.PADDLE_3_1,
    3: Dialect.PADDLE_3_2,
    4: Dialect.PADDLE_3_3,
}
_DTYPES = {
    "0.t_bool": "bool",
    "0.t_ui8": "uint8",
    "0.t_bf16": "bfloat16",
    "0.t_c64": "complex64",
    "0.t_c128": "complex128",
    **{f"0.t_i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"0.t_f{bits}": f"float{bits}" for bits in (16, 32, 64)},
}
# The operand that an in-place form writes its first result over, where it is not the first.
_OVERWRITTEN = {"assign_out": 1, "where": 1, "batch_norm": None, "sync_batch_norm": None}
_OVERWRITTEN |= {"rnn": None}


def parse_pir(data: bytes) -> Network:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"it is cut short or is not JSON ({error})") from None
    try:
        header = document.get("base_code", {}) if isinstance(document, dict) else {}
        if header.get("magic") != "pir":
            raise FormatError("it is JSON, but not a Paddle program: it has no `base_code`")
        if header["version"] not in VERSIONS:
            raise FormatError(f"it is PIR version {header['version']}; 1 to 4 can be read")
        return _Parser().network(document["program"], VERSIONS[header["version"]])
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise FormatError(f"the program is damaged ({error!r}): export it again") from error


def _attribute(entry: Any) -> Any:
    if isinstance(entry, list):
        return tuple(map(_attribute, entry))
    if not isinstance(entry, dict):
        return entry
    if "VD" in entry:  # JSON has no infinities.
        return float(entry["VD"])
    content = _attribute(entry.get("D", entry.get("#")))
    return content[-1] if entry.get("#") == "1.a_scalar" else content


def _text(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"{name!r} is not a name")
    return name.encode().decode()  # JSON can spell half of a surrogate pair.


class _Parser:
    def __init__(self) -> None:
        self.variables: dict[str, Variable] = {}
        self.names: dict[int, list[str]] = {0: []}  # by value id; a list value has several
        self.inputs: list[str] = []
        self.outputs: list[tuple[int, str, str]] = []
        self.op_count = 0

    def network(self, program: Any, dialect: Dialect) -> Network:
        ops = self.block(program["regions"][0], [], 0)
        if not self.outputs:
            raise FormatError("it has no `fetch` op: export it with `paddle.jit.save`")
        outputs = [(name, variable) for _, name, variable in sorted(self.outputs)]
        return Network(True, dialect, self.variables, self.inputs, ops, outputs)

    def declare(self, name: str, kind: Any, persistable: bool = False) -> list[str]:
        if kind["#"] == "0.t_vec":
            parts = enumerate(kind["D"])
            return [each for index, part in parts for each in self.declare(f"{name}.{index}", part)]
        if name in self.variables and not persistable:
            raise FormatError(f"it defines `{name}` twice")
        content = kind.get("D") or [{}]
        dtype = _DTYPES.get(content[0].get("#"))
        if kind["#"] == "0.t_dtensor" and dtype:
            shape = shape_from(map(int.__index__, content[1]))
            self.variables[name] = Variable(name, dtype_of(dtype), shape, persistable)
        elif persistable:
            raise FormatError(f"the weight `{name}` is of a kind that cannot be read")
        else:
            self.variables[name] = Variable(name, np.dtype(np.uint8), None, kind=TENSOR_ARRAY)
        return [name]

    def define(self, result: Any, name: str | None = None, persistable: bool = False) -> list[str]:
        number, kind = result.get("%", result.get("#")), result["TT"]
        absent = kind["#"] == "NULL" or number == 0
        self.names[number] = [] if absent else self.declare(name or f"%{number}", kind, persistable)
        return self.names[number]

    def read(self, operand: Any) -> list[str]:
        if operand["%"] not in self.names:
            raise FormatError(
                f"value {operand['%']} is read before it is made: the ops form a cycle, "
                "or are out of order"
            )
        return self.names[operand["%"]]

    def block(self, region: Any, yields_to: list[str], depth: int) -> list[Operation]:
        check_nesting(depth)
        (block,) = region["blocks"] or [{"ops": []}]
        self.op_count += len(block["ops"])
        check_op_count(self.op_count)
        arguments = [name for argument in block.get("args", ()) for name in self.define(argument)]
        ops = [bind(arguments, yields_to[1:])] if arguments else []
        for op in block["ops"]:
            ops += self.operation(op, yields_to, depth)
        return ops

    def operation(self, op: Any, yields_to: list[str], depth: int) -> list[Operation]:
        if op["#"] == "p":
            # The dropout state of a recurrent layer is a parameter that is not saved.
            is_saved = op.get("OA", [1])[0] != 0
            names = self.define(op["O"], _text(op["A"][-1]), persistable=is_saved)
            if not is_saved:
                self.variables |= {n: replace(self.variables[n], kind=RAW) for n in names}
            return []
        kind = _text(op["#"]).partition(".")[2]
        attrs = {_text(attr["N"]): _attribute(attr["AT"]) for attr in op.get("A", ())}
        operands = [self.read(operand) for operand in op["I"]]
        flat = [name for names in operands for name in names]
        match op["#"]:
            case "0.combine":
                self.names[op["O"][0]["%"]] = flat
            case "0.split":
                self.names |= {r["%"]: [name] for r, name in zip(op["O"], flat, strict=True)}
            case "0.slice":
                self.names[op["O"][0]["%"]] = [flat[attrs["index"]]]
            case "1.data" | "1.feed":
                self.inputs += self.define(op["O"][0], _text(attrs["name"]))
            case "1.fetch":
                fetched = f"\0fetch {len(self.outputs)}"
                self.outputs.append((int(attrs["col"]), _text(attrs["name"]), fetched))
                return [bind([fetched], flat)]
            case "2.yield":
                return [bind(yields_to, flat)]
            case "0.shadow_output" | "2.tuple_push":  # These serve only training.
                pass
            case "2.stack_create":
                self.names |= {result["%"]: [] for result in op["O"]}
            case "1.if" | "1.while":
                return self.control(op, flat, depth + 1)
            case _:
                return [self.plain(op, kind, operands, attrs)]
        return []

    def control(self, op: Any, operands: list[str], depth: int) -> list[Operation]:
        results = [name for result in op["O"] for name in self.define(result)]
        if op["#"] == "1.if":
            (condition,) = operands
            return [branch(condition, *(self.block(r, results, depth) for r in op["regions"]))]
        state = [f"\0condition {self.op_count}", *results]
        (region,) = op["regions"]
        return [bind(state, operands), loop(state[0], self.block(region, state, depth))]

    def plain(
        self, op: Any, kind: str, operands: list[list[str]], attrs: dict[str, Any]
    ) -> Operation:
        results = [self.define(result) for result in op["O"]]
        if kind.endswith("_"):
            kind = kind.removesuffix("_")
            position = _OVERWRITTEN.get(kind, 0)
            if position is not None and results and operands:
                # Later readers of the operand see the result, so the two are one variable.
                results[0] = self.names[op["O"][0]["%"]] = operands[position]
        scope = str(attrs.pop("struct_name", "")).strip("/")
        inputs, outputs = (
            {str(position): names for position, names in enumerate(slots) if names}
            for slots in (operands, results)
        )
        return Operation(kind, inputs, outputs, attrs, scope)
