"""Small graphs, and programs written op by op."""

import numpy as np

import nbpasses as nbp
from nbpasses.formats.paddle.blocks import Block, Operation, Variable
from nbpasses.formats.paddle.desc import encode
from nbpasses.formats.paddle.params import Record
from nbpasses.ir import ArrayWeight

RNG = np.random.default_rng(0)
MATRIX = RNG.standard_normal((4, 4), np.float32)
X = RNG.standard_normal((3, 4), np.float32)


def control_graph():
    """A loop that swaps two values, with an if/else inside it and another after it."""
    b = nbp.GraphBuilder("control")
    x, rounds = b.input("x", ("batch", 4)), b.input("rounds", (1,), "int64")
    start = b.tanh(b.exp(x) @ MATRIX) + b.sigmoid(x)

    def body(step, left, right):
        mixed = b.tanh(left @ MATRIX) * b.sigmoid(right)
        return step + 1, right, b.cond(b.sum(mixed) > 0, lambda: mixed - x, lambda: left)

    _, left, right = b.while_loop(lambda step, *_: step < rounds, body, (rounds * 0, start, x))
    y = b.cond(b.sum(x) > 0, lambda: b.relu(left) + right, lambda: right @ MATRIX)
    return b.build(y=y, left=left)


def control_feeds():
    cases = ((np.abs(X), 3), (-np.abs(X[:2]), 4), (X, 0))
    return [{"x": x, "rounds": np.array([rounds])} for x, rounds in cases]


def op(kind, result, attrs=None, **inputs):
    """`result` is the name of `Out`, or a dict of slots. A slot's names are split at spaces."""
    outputs = result if isinstance(result, dict) else {"Out": result}
    inputs, outputs = ({k: v.split() for k, v in slots.items()} for slots in (inputs, outputs))
    return Operation(kind, inputs, outputs, attrs or {})


def program(*ops, fetch="y", shape=(3, 4), weights=None, blocks=(), declare=()):
    """Fed `x`. Every variable is declared float32 of `shape`, unless `declare` has it."""
    weights = weights or {}
    ops = [op("feed", "x", {"col": 0}, X="feed"), *ops]
    ops += [op("fetch", "fetch", {"col": i}, X=name) for i, name in enumerate(fetch.split())]
    names = [name for each in ops + [o for body in blocks for o in body] for name in each.writes]
    variables = {name: Variable(name, np.dtype("float32"), shape) for name in names}
    variables |= {name: Variable(name, w.dtype, w.shape, True) for name, w in weights.items()}
    variables |= {variable.name: variable for variable in declare}
    data = encode([Block(-1, variables, ops), *(Block(0, {}, body) for body in blocks)], ["x"])
    return nbp.Program(data, {name: Record(ArrayWeight(w)) for name, w in weights.items()})


def pir_op(name, operands, result=None, regions=None, /, **attrs):
    """`result` is an id, for float32[3, 4], or (id, dtype, shape)."""
    number, dtype, shape = result if isinstance(result, tuple) else (result, "f32", [3, 4])
    kind = {"#": "0.t_dtensor", "D": [{"#": f"0.t_{dtype}"}, shape, "NCHW", [], 0]}
    entry = {
        "#": name,
        "A": [{"N": k, "AT": v if isinstance(v, dict) else {"D": v}} for k, v in attrs.items()],
        "I": [{"%": operand} for operand in operands],
        "O": [] if result is None else [{"%": number, "TT": kind}],
    }
    return entry | ({"regions": [{"blocks": [{"ops": r}]} for r in regions]} if regions else {})


def pir_document(version=4):
    """`t = exp(x)`, made `tanh(t)` in place if `sum(x) > 0`; then `max(t - x, -inf)`."""
    then = [pir_op("1.tanh_", [2], 7), pir_op("2.yield", [1])]
    ops = [
        pir_op("1.data", [], 1, name="x", struct_name="/Net/"),
        pir_op("1.exp", [1], 2, struct_name="/Net/Block_1/"),
        pir_op("1.full_int_array", [], (3, "i64", [2]), value=[{"D": 0}, {"D": 1}], dtype="int64"),
        pir_op("1.sum", [1, 3], (4, "f32", []), keepdim=False),
        pir_op("1.full", [], (5, "f32", []), shape=[], value=0.0, dtype="float32"),
        pir_op("1.greater_than", [4, 5], (6, "bool", [])),
        pir_op("1.if", [6], 8, [then, [pir_op("2.yield", [1])]]),
        pir_op("1.subtract", [2, 8], 9),
        pir_op("1.full", [], (10, "f32", [1]), shape=[1], value={"VD": "-INF"}, dtype="float32"),
        pir_op("1.maximum", [9, 10], 11),
        pir_op("1.fetch", [11], 12, name="y", col=0),
    ]
    program = {"regions": [{"blocks": [{"args": [], "ops": ops}]}]}
    return {"base_code": {"magic": "pir", "version": version}, "program": program}
