"""A ProgramDesc's blocks as a network: inputs and outputs found, and control flow nested."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from nbpasses.errors import FormatError
from nbpasses.formats.limits import check_nesting
from nbpasses.formats.paddle.blocks import (
    TENSOR_ARRAY,
    Block,
    Dialect,
    Network,
    Operation,
    Slots,
    Variable,
    bind,
    branch,
    loop,
    nested,
)


def network_of(blocks: Sequence[Block], dialect: Dialect) -> Network:
    nester = _Nester(blocks)
    ops = nester.body(0, [])
    inputs = [_only(op, op.writes) for op in _by_column(ops, "feed")]
    outputs = [_only(op, op.reads) for op in _by_column(ops, "fetch")]
    if not outputs:
        raise FormatError(
            "it has no `fetch` op, so it is cut short or is a training program: "
            "export it for inference with `paddle.jit.save`"
        )
    # A fetch gives what the variable holds at that point, whatever is written to it later.
    fetched = {op: f"\0fetch {index}" for index, op in enumerate(_by_column(ops, "fetch"))}
    ops = [bind([fetched[op]], op.reads) if op in fetched else op for op in ops]
    ops = [op for op in ops if op.type != "feed"]
    named = list(zip(outputs, fetched.values(), strict=True))
    return Network(False, dialect, nester.variables, inputs, ops, named)


def _by_column(ops: list[Operation], kind: str) -> list[Operation]:
    chosen = [op for op in ops if op.type == kind]
    if not all(isinstance(op.attrs.get("col"), int) for op in chosen):
        raise FormatError(f"a `{kind}` op has no `col`")
    return sorted(chosen, key=lambda op: op.attrs["col"])


def _only(op: Operation, names: Sequence[str]) -> str:
    if len(names) != 1:
        raise FormatError(f"a `{op.type}` op names {len(names)} variables where it must name one")
    return names[0]


class _Nester:
    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = blocks
        self.variables: dict[str, Variable] = {}
        self.used: set[int] = set()

    def body(self, index: object, enclosing: list[Mapping[str, str]]) -> list[Operation]:
        """`enclosing` holds, for each outer block, the new names of its variables that hide one."""
        if not isinstance(index, int) or not 0 <= index < len(self.blocks) or index in self.used:
            raise FormatError(f"block {index} is missing, is used twice or contains itself")
        check_nesting(len(enclosing))
        self.used.add(index)
        renamed = {}
        for name, variable in self.blocks[index].variables.items():
            if name in self.variables and not variable.persistable:
                renamed[name] = f"{name}@block{index}"
                variable = replace(variable, name=renamed[name])
            self.variables.setdefault(variable.name, variable)
        scopes = [renamed, *enclosing]
        ops = self.blocks[index].ops
        if any(scopes):
            ops = [
                replace(
                    op, inputs=_renamed(op.inputs, scopes), outputs=_renamed(op.outputs, scopes)
                )
                for op in ops
            ]
        local = {renamed.get(name, name) for name in self.blocks[index].variables}
        ops = [self._nested(op, scopes) for op in ops]
        if arrays := {name for name in local if self.variables[name].kind == TENSOR_ARRAY}:
            # A tensor array starts empty each time that its block is entered.
            arrays &= {name for op in nested(ops) for name in op.reads + op.writes}
            ops[:0] = [Operation("variable", {}, {"Out": [name]}) for name in sorted(arrays)]
        if any(op.bodies or op.type == "select_input" for op in ops):
            return _join_branches(ops, local)
        return ops

    def _nested(self, op: Operation, scopes: list[Mapping[str, str]]) -> Operation:
        if op.type == "while":
            condition = _only(op, op.inputs.get("Condition", []))
            return loop(condition, self.body(op.attrs.get("sub_block"), scopes))
        if op.type == "conditional_block" and op.attrs.get("is_scalar_condition"):
            condition = _only(op, op.inputs.get("Cond", []))
            return branch(condition, self.body(op.attrs.get("sub_block"), scopes), [])
        return op


def _renamed(slots: Slots, scopes: list[Mapping[str, str]]) -> Slots:
    return {
        slot: [next((scope[name] for scope in scopes if name in scope), name) for name in names]
        for slot, names in slots.items()
    }


def _join_branches(ops: list[Operation], local: set[str]) -> list[Operation]:
    """Make one if/else of two `conditional_block` ops and the `select_input` ops that follow."""
    writes = Counter(name for op in nested(ops) for name in op.writes)
    made_at = {name: at for at, op in enumerate(ops) for o in nested([op]) for name in o.writes}
    reads = Counter(name for op in nested(ops) for name in op.reads)
    result: list[Operation | None] = list(ops)
    pairs: dict[str, int] = {}  # by condition, the position of the if/else

    def source(name: str, kind: str) -> str | None:
        """The `x` of `name = kind(x)`, if neither of them ever changes."""
        maker = ops[made_at[name]] if writes[name] == 1 else None
        if maker is None or maker.type != kind or len(maker.reads) != 1:
            return None
        (x,) = maker.reads
        return x if (writes[x] == 1 and made_at[x] < made_at[name]) or not writes[x] else None

    def drop_read(name: str) -> None:
        reads[name] -= 1
        if not reads[name] and name in local:
            result[made_at[name]] = None

    last_branch = -1
    for at, op in enumerate(ops):
        if len(op.bodies) == 2:
            first, negated = ops[last_branch], op.reads[0]
            adjacent = at == last_branch + 1 or at - 1 == last_branch + 1 == made_at.get(negated)
            if last_branch >= 0 and adjacent and [source(negated, "logical_not")] == first.reads:
                first.bodies[1], result[at] = op.bodies[0], None
                pairs[first.reads[0]], last_branch = last_branch, -1
                drop_read(negated)
            else:
                last_branch = at
        elif op.type == "select_input" and len(op.inputs.get("X", ())) == 2:
            mask, (false, true) = _only(op, op.inputs.get("Mask", [])), op.inputs["X"]
            start = pairs.get(source(mask, "cast") or "")
            if start is not None and all(
                _settled(ops, start, made_at.get(name, -1)) for name in (false, true)
            ):
                chosen = f"{_only(op, op.writes)}@selected{at}"
                for body, name in zip(ops[start].bodies, (true, false), strict=True):
                    body.append(bind([chosen], [name]))
                result[at] = bind(op.writes, [chosen])
                drop_read(mask)
            else:
                result[at] = branch(mask, [bind(op.writes, [true])], [bind(op.writes, [false])])
    return [op for op in result if op is not None]


def _settled(ops: list[Operation], start: int, written_at: int) -> bool:
    """Whether a variable's last write comes no later than the if/else that begins at `start`."""
    return written_at <= start or (
        written_at <= start + 2 and ops[written_at].bodies[:1] == ops[start].bodies[1:]
    )
