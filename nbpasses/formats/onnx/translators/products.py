"""Matrix products, Einstein sums and attention."""

import numpy as np

from nbpasses.formats.onnx.emitter import Emitter, Size, Untranslatable, translates
from nbpasses.ir import Value
from nbpasses.ops.einsum import spelled_out


@translates("MatMul")
def matmul(b: Emitter, x: Value, y: Value) -> Value:
    return b("matmul", x, y)


@translates("Gemm")
def gemm(
    b: Emitter,
    x: Value,
    y: Value,
    bias: Value | None = None,
    *,
    alpha: float,
    beta: float,
    trans_a: int,
    trans_b: int,
    broadcast: int = 0,
) -> Value:
    product = b.scaled(
        b("matmul", x, y, transpose_x=bool(trans_a), transpose_y=bool(trans_b)), alpha
    )
    return product if bias is None or beta == 0 else b("add", product, b.scaled(bias, beta))


@translates("Einsum")
def einsum(b: Emitter, *operands: Value, equation: str) -> Value:
    terms, result = spelled_out(equation, [b.rank(value) for value in operands])
    if any(len(set(term)) < len(term) for term in terms):  # It takes a diagonal.
        return b("einsum", *operands, equation=equation)
    pending = []
    for index, (x, term) in enumerate(zip(operands, terms, strict=True)):
        needed = result + "".join(terms[:index] + terms[index + 1 :])
        alone = [axis for axis, letter in enumerate(term) if letter not in needed]
        pending.append((b("sum", x, axes=alone) if alone else x, _among(term, needed)))
    x, left = pending.pop(0)
    while pending:
        # The operand that brings the fewest new axes keeps the product small.
        nearest = min(range(len(pending)), key=lambda i: len(set(pending[i][1]) - set(left)))
        y, right = pending.pop(nearest)
        letters = "".join(dict.fromkeys(left + right))
        kept = _among(letters, result + "".join(term for _, term in pending)) if pending else result
        pair = _as_matmul if len(kept) < len(letters) else _as_multiplication
        x, left = pair(b, (x, y), [left, right], kept), kept
    return b.transpose(x, [left.index(letter) for letter in result])


def _among(term: str, letters: str) -> str:
    return "".join(letter for letter in term if letter in letters)


def _as_multiplication(
    b: Emitter, operands: tuple[Value, ...], terms: list[str], result: str
) -> Value:
    factors = []
    for x, term in zip(operands, terms, strict=True):
        ordered = b.transpose(x, [term.index(letter) for letter in _among(result, term)])
        absent = [axis for axis, letter in enumerate(result) if letter not in term]
        factors.append(b.unsqueeze(ordered, *absent) if absent else ordered)
    return b("multiply", *factors)


def _may_be_one(size: Size) -> bool:
    return isinstance(size, Value) or size == 1


def _as_matmul(b: Emitter, operands: tuple[Value, ...], terms: list[str], result: str) -> Value:
    left, right = terms
    batch = [letter for letter in result if letter in left and letter in right]
    rows = [letter for letter in result if letter not in right]
    columns = [letter for letter in result if letter not in left]
    summed = [letter for letter in left if letter not in result]

    def sizes(side: int, letters: list[str]) -> list[Size]:
        return [b.dim(operands[side], terms[side].index(letter)) for letter in letters]

    def stretched(side: int) -> Value:
        """A summed axis of one element meets all of the other operand's, which no matmul does."""
        own, other = (dict(zip(summed, sizes(i, summed), strict=True)) for i in (side, 1 - side))
        doubtful = [a for a in summed if own[a] != other[a] and _may_be_one(own[a])]
        shape = [other[letter] if letter in doubtful else 1 for letter in terms[side]]
        return b("expand", operands[side], shape=b.vector(*shape)) if doubtful else operands[side]

    operands = stretched(0), stretched(1)

    def matrices(side: int, first: list[str], second: list[str]) -> Value:
        x = b.transpose(operands[side], [terms[side].index(a) for a in batch + first + second])
        if len(first) == len(second) == 1:
            return x
        merged = [b.product(*sizes(side, letters)) for letters in (first, second)]
        return b.reshape(x, *sizes(side, batch), *merged)

    product = b("matmul", matrices(0, rows, summed), matrices(1, summed, columns))
    if not len(rows) == len(columns) == 1:
        outer = [b.dim(product, axis) for axis in range(len(batch))]
        product = b.reshape(product, *outer, *sizes(0, rows), *sizes(1, columns))
    return b.transpose(product, [(batch + rows + columns).index(letter) for letter in result])


def static(size: Size, what: str) -> int:
    if isinstance(size, Value):
        raise Untranslatable(f"its {what} is unknown")
    return size


def heads_first(b: Emitter, x: Value, heads: int) -> Value:
    if b.rank(x) == 4:
        return x
    width = static(b.dim(x, 2), "width") // heads
    return b.transpose(b("reshape", x, shape=(0, 0, heads, width)), (0, 2, 1, 3))


def heads_last(b: Emitter, x: Value) -> Value:
    return b("flatten", b.transpose(x, (0, 2, 1, 3)), start=2)


def future_mask(b: Emitter, query: Value, key: Value, past: Size) -> Value:
    """Minus infinity for the keys after each query, which follows `past` earlier tokens."""
    shape = b.vector(b.dim(query, 2), b.dim(key, 2))
    barred = b("full", shape=shape, value=-np.inf, dtype=query.dtype.name)
    return b("triu", barred, diagonal=b.total(past, 1))


def _shared(b: Emitter, x: Value, heads: Size) -> Value:
    """Each head of `x` serves a run of query heads."""
    own = b.dim(x, 1)
    if own == heads:
        return x
    repeated = b(
        "expand", b("unsqueeze", x, axes=[2]), shape=b.vector(b.quotient(heads, own), 1, 1)
    )
    return b("flatten", repeated, start=1, stop=2)


@translates("Attention")
def attention(
    b: Emitter,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    is_causal: int,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
) -> tuple[Value, ...]:
    """The rarer options are left to the standard's own definition."""
    if lengths or b.wants(3) or query.dtype != np.float32:
        raise Untranslatable
    q = heads_first(b, query, q_num_heads)
    k, v = heads_first(b, key, kv_num_heads), heads_first(b, value, kv_num_heads)
    if past_key and past_value:
        k, v = b("concat", past_key, k, axis=2), b("concat", past_value, v, axis=2)
    if mask and mask.dtype == bool:
        mask = b("where", mask, b.array(0, q.dtype), b.array(-np.inf, q.dtype))
    if mask and b.rank(mask):
        sizes = b.dim(mask, -1), b.dim(k, 2)
        if Value not in map(type, sizes) and sizes[0] != sizes[1]:
            raise Untranslatable
    if is_causal:
        future = future_mask(b, q, k, b.dim(past_key, 2) if past_key else 0)
        mask = b("add", mask, future) if mask else future
    heads = b.dim(q, 1)
    scale = static(b.dim(q, 3), "width") ** -0.5 if scale is None else scale
    operands = q, _shared(b, k, heads), _shared(b, v, heads), mask
    result = b("attention", *operands, scale=scale, zero_masked_rows=True)
    return heads_last(b, result) if b.rank(query) == 3 else result, k, v
